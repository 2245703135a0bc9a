"""Timing models: `graft explain --profile`, `graft bench` and `graft tune`."""

"""The disk cache of compiled modules."""

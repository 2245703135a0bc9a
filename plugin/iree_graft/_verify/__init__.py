"""`graft verify`: rules against their patterns, and a model against itself without them."""

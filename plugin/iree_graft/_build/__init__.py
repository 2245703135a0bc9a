"""Turns `ops` expressions into IR: `builder` is the way in."""

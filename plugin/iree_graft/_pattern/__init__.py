"""Patterns by example: `declaration` traces them, `matcher` and `axes` find them, and `rule` replaces them."""

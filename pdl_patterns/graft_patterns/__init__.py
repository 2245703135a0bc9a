"""The built-in rule pack, `fast`. It uses only the public names of `iree_graft`."""

from graft_patterns import attention, conv, linear

FAST = (*attention.RULES, *conv.RULES, *linear.RULES)

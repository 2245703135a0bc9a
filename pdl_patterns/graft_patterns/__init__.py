"""The built-in rule pack, `fast`. It uses only the public names of `iree_graft`."""

from graft_patterns import attention, conv, linear, norms, order

FAST = (*attention.RULES, *norms.RULES, *order.RULES, *conv.RULES, *linear.RULES)

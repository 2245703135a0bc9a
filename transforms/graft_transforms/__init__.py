"""Offsets that survive IREE's buffer packing: an op that never folds, and the passes that resolve it.

`codegen` holds the op and `passes` the passes. This file imports neither, because the plugin
loads the package on every compile and needs the passes only for modules that hold kernels.
"""

"""Kernels that are not written in the kernel language: C, shaders and NumPy functions."""

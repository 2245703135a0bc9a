"""Repairs of what stock IREE gets wrong on Vulkan. They run whatever the rules, and touch only what is faulty."""

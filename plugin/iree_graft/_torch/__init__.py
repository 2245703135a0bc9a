"""torch models: exporting them, and the backend of `torch.compile`."""

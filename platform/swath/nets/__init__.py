"""Architectures, the training loop, tiled inference and scores. Needs only torch and NumPy."""

"""Model stages: samples in, items out."""

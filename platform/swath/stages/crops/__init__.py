"""Crop and land-cover maps from time stacks."""

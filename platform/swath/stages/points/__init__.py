"""Segmenting point clouds."""

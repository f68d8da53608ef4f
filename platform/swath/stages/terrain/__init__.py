"""Terrain, surface and canopy-height rasters from point clouds."""

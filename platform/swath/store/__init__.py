"""The Zarr layout of rasters and points, grids, and the lazy cube."""

"""Files for GIS tools: one module per format, and the export step over them."""

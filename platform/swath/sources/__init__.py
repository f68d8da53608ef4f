"""Reading what users bring: one module per product family, and the ingest step over them."""

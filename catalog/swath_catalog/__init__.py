"""STAC items in a Delta Lake table: commits, search and SQL. Knows no pixels."""

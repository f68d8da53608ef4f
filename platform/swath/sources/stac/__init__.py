"""Other people's STAC: item files, static catalogs and APIs."""

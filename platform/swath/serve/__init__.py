"""The HTTP server: a STAC API, assets, map tiles and a page. No request changes the workspace."""

import logging

# On import, it warns that settings of its own, which Swath never uses, have their defaults.
logging.getLogger("stac_fastapi.types.config").setLevel(logging.ERROR)

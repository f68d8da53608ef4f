# A season of Sentinel-2 and its cloud masks over rice fields near Gimje, Korea, from Earth Search.
# Only the tiles inside the box are fetched. A second run takes only the scenes that are new.
name: earth-search
steps:
  - ingest:
      sources: ${STAC_API:-https://earth-search.aws.element84.com/v1}/collections/sentinel-2-c1-l2a
      collection: s2
      bbox: [126.80, 35.78, 126.88, 35.84]
      datetime: 2024-05/2024-10
      filter: eo:cloud_cover < 80
      bands: [blue, green, red, nir, swir16]

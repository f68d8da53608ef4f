# Sentinel-2, Sentinel-1 on the same grid, and an index of Landsat, from the Planetary Computer.
# The place is rice fields near Gimje, Korea. Assets are signed as they are read.
name: planetary-computer
steps:
  - ingest:
      sources: ${STAC_API:-https://planetarycomputer.microsoft.com/api/stac/v1}/collections/sentinel-2-l2a
      collection: s2
      <<: &season {bbox: [126.80, 35.78, 126.88, 35.84], datetime: 2024-05/2024-10}
      bands: [blue, green, red, nir]
  - ingest:
      sources: ${STAC_API:-https://planetarycomputer.microsoft.com/api/stac/v1}/collections/sentinel-1-rtc
      collection: s1
      <<: *season
      like: s2
      despeckle: 5
  - ingest:
      sources: ${STAC_API:-https://planetarycomputer.microsoft.com/api/stac/v1}/collections/landsat-c2-l2
      collection: landsat
      <<: *season
      index_only: true

# The demo's pipeline. Its data is synthetic. Paths count from this file.
name: farm-demo
steps:
  - ingest:
      sources: synthetic-farm/scenes
      collection: farm-scenes
      scale: 0.0001
  - ingest:
      sources: synthetic-farm/crops_2024.tif
      collection: farm-labels
      kind: labels
  - ingest:
      sources: synthetic-farm/farmyard_2024-06-20.laz
      collection: farm-lidar
  - train:  # on the northern half
      stage: crops
      collection: farm-scenes
      labels: farm-labels
      name: farm-model
      bbox: [600000, 5348080, 603840, 5350000]
      bbox_crs: EPSG:32631
      epochs: 8
  - predict:
      model: farm-model
      collection: farm-scenes
      to: farm-crops
  - evaluate:  # on the southern half
      output: farm-crops
      truth: farm-labels
      bbox: [600000, 5346160, 603840, 5348000]
      bbox_crs: EPSG:32631
  - export:
      collection: farm-crops
      output: out/crops.tif
  - export:
      collection: farm-lidar
      output: out/farmyard.laz

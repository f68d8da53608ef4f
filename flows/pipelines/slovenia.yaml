# Land cover in Slovenia from Sentinel-2 NDVI, and three LiDAR tiles beside it.
# SWATH_TEST_DATA names the sample data (docs/development.md). Other paths count from this file.
name: slovenia
steps:
  - ingest:
      sources:
        - ${SWATH_TEST_DATA:-../../../shared/data}/crops/slovenia/NDVI_*.tif
        - ${SWATH_TEST_DATA:-../../../shared/data}/crops/slovenia/CLM_*.tif
      collection: ndvi
  - ingest:
      sources: ${SWATH_TEST_DATA:-../../../shared/data}/crops/slovenia/land_cover.tif
      collection: land-cover
      kind: labels
      class_names: {1: cultivated, 2: forest, 3: grassland, 4: shrubland, 8: artificial}
  - ingest:
      sources: ${SWATH_TEST_DATA:-../../../shared/data}/lidar/labelled/test
      collection: lidar
      assume_crs: EPSG:2154  # suburb.laz declares none
  - train:
      stage: crops
      collection: ndvi
      labels: land-cover
      name: slovenia-cnn
      bbox: [465181.05, 5079804.75, 466180.53, 5080254.63]  # rows 0-44
      bbox_crs: EPSG:32633
      ignore: [1]  # 11 pixels in all
      retrain: true  # whenever a scene or the labels change
  - predict:
      model: slovenia-cnn
      collection: ndvi
      to: land-cover-map
  - evaluate:
      output: land-cover-map
      truth: land-cover
      bbox: [465181.05, 5079244.89, 466180.53, 5079704.77]  # rows 55-100
      bbox_crs: EPSG:32633
      ignore: [1]
  - export:
      collection: land-cover-map
      output: ${SWATH_OUT:-../../out}/slovenia.tif

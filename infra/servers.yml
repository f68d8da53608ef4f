# What the tests start on loopback, and the validator of compose.yaml.
name: swath-servers
channels:
  - conda-forge
dependencies:
  - minio-server
  - postgresql
  - docker-compose

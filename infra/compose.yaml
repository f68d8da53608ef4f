# Swath on one host, with its workspace in object storage. See docs/operations.md.
name: swath

x-swath: &swath
  image: swath:${TORCH:-cpu}
  build:
    context: ..
    dockerfile: infra/Dockerfile
    args:
      TORCH: ${TORCH:-cpu}
  restart: unless-stopped
  init: true

x-storage: &storage
  SWATH_WORKSPACE: s3://swath/workspace
  AWS_ENDPOINT_URL: http://s3:9000
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: swath
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it to a secret}

x-flows: &flows
  <<: *storage
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: swath:${PREFECT_PASSWORD:?set it to a secret}
  SWATH_CLUSTER: tcp://dask:8786

x-pipelines: &pipelines
  - ${PIPELINES:?set it to the folder of your pipeline files and their sources}:/pipelines:ro
  - ${EXPORTS:?set it to a folder that anyone may write exports to}:/exports

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: swath
      POSTGRES_DB: postgres
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a secret of letters and digits}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 5s

  s3:
    build:
      dockerfile_inline: |
        FROM mambaorg/micromamba:2
        RUN micromamba install --yes --name base --channel conda-forge minio-server \
            && micromamba clean --all --yes && mkdir -p ~/data/swath
        WORKDIR /home/mambauser
    restart: unless-stopped
    command: [minio, server, --address, "0.0.0.0:9000", data]
    environment:
      MINIO_ROOT_USER: swath
      MINIO_ROOT_PASSWORD: ${S3_SECRET:?set it to a secret}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: [s3:/home/mambauser/data]
    ports: ["127.0.0.1:9000:9000"]

  prefect:
    <<: *swath
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://swath:${POSTGRES_PASSWORD:?}@postgres:5432/postgres
      PREFECT_SERVER_API_AUTH_STRING: swath:${PREFECT_PASSWORD:?set it to a secret}
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
    depends_on:
      postgres: {condition: service_healthy}
    ports: ["127.0.0.1:4200:4200"]

  worker:
    <<: *swath
    command: [prefect, worker, start, --pool, swath, --type, process]
    environment: *flows
    volumes: *pipelines
    depends_on: [prefect, s3]

  # Whoever reaches a Dask scheduler can run code on its workers, so it has no port on the host.
  dask:
    <<: *swath
    command: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --no-dashboard,
              --dashboard-address, "127.0.0.1:0"]

  dask-worker:
    <<: *swath
    command: [dask, worker, "tcp://dask:8786", --no-dashboard]
    environment: *flows
    volumes: *pipelines
    depends_on: [dask, s3]

  # Until a first run has made the workspace, it stops and is started again.
  serve:
    <<: *swath
    command: [swath, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *storage
      SWATH_TOKEN: ${SWATH_TOKEN:?set it to a secret of 16 characters or more}
    depends_on: [s3]
    ports: ["127.0.0.1:8000:8000"]

volumes:
  postgres:
  s3:

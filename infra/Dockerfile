# From the repository's root:
#   docker build -f infra/Dockerfile -t swath .
#   docker build -f infra/Dockerfile -t swath:cuda --build-arg TORCH=gpu .
FROM mambaorg/micromamba:2

ARG TORCH=cpu
ARG MAMBA_DOCKERFILE_ACTIVATE=1

COPY --chown=$MAMBA_USER:$MAMBA_USER infra/environment.yml infra/constraints.txt /tmp/
# The builder has no card, so the solver is told which driver the host will have.
RUN sed -i "s/pytorch-cpu/pytorch-${TORCH}/" /tmp/environment.yml \
    && CONDA_OVERRIDE_CUDA=12.9 micromamba install --yes --name base --file /tmp/environment.yml \
    && micromamba clean --all --yes

COPY --chown=$MAMBA_USER:$MAMBA_USER pyproject.toml README.md /tmp/swath/
COPY --chown=$MAMBA_USER:$MAMBA_USER catalog /tmp/swath/catalog
COPY --chown=$MAMBA_USER:$MAMBA_USER platform /tmp/swath/platform
COPY --chown=$MAMBA_USER:$MAMBA_USER flows /tmp/swath/flows
RUN python -m pip install --no-cache-dir --constraint /tmp/constraints.txt "/tmp/swath[leaves]" \
    && rm -r /tmp/swath

ENV DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
WORKDIR /home/$MAMBA_USER
CMD ["swath", "--help"]

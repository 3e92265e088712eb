# From the checkout:  docker build -f launch/Dockerfile -t inl-scale .
# On Linux, pip's torch brings its own CUDA libraries, so the host needs only the driver.
FROM python:3.11-slim

# KubeRay's health probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/inl-scale
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY inl_scale inl_scale
COPY launch launch
RUN pip install --no-cache-dir -c constraints.txt . && useradd --create-home trainer

USER trainer
WORKDIR /home/trainer
ENV RAY_USAGE_STATS_ENABLED=0
# Compile the kernels now, so that no job waits for them.
RUN inl-scale generate shift --out /tmp/store && inl-scale train /tmp/store --out /tmp/run --epochs 1 \
    && rm -rf /tmp/store /tmp/run
CMD ["inl-scale", "--help"]

# From the checkout:  docker build -f launch/Dockerfile -t inl-scale:0.1.0 .
# pip's default torch brings its own CUDA 13 libraries, which need an NVIDIA driver of 580 or later.
# It has no code for a V100 or a P100. For those or an older driver, add  --build-arg TORCH_INDEX=...  with PyTorch's index for that CUDA version.
FROM python:3.11-slim

# KubeRay's health probes call wget. Triton, which torch uses even without --compile, needs a C compiler.
RUN apt-get update && apt-get install -y --no-install-recommends wget gcc libc6-dev && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/inl-scale
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY inl_scale inl_scale
COPY launch launch
ARG TORCH_INDEX
RUN pip install --no-cache-dir -c constraints.txt ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch \
    && pip install --no-cache-dir -c constraints.txt . && useradd --create-home trainer

USER trainer
WORKDIR /home/trainer
# GKE mounts the NVIDIA driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV RAY_USAGE_STATS_ENABLED=0
# Compiled kernels are kept for one model of CPU, so each pod compiles its own on first use.
ENV NUMBA_CACHE_DIR=/tmp/numba
CMD ["inl-scale", "--help"]

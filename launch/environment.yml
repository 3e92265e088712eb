# PyG's optional samplers, on the oldest torch that inl-scale supports:
#   micromamba create -f launch/environment.yml && micromamba run -n inl-scale pip install .
name: inl-scale
channels: [conda-forge]
dependencies:
  - python=3.11
  - pytorch=2.7.*=cpu*
  - pytorch_geometric
  - pyg-lib
  - pytorch_sparse
  - filelock
  - jinja2
  - lightgbm
  - matplotlib-base
  - numba
  - pandas
  - pip
  - psutil
  - pyarrow
  - pydantic
  - pytest
  - python-duckdb
  - pyyaml
  - rich
  - safetensors
  - scikit-learn
  - tensorboardx

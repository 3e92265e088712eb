# For benchmarks.peers alone. DGL 2.3 needs an older torch than inl-scale does.
name: inl-scale-dgl
channels: [conda-forge]
dependencies: [python=3.11, dgl=2.3, pytorch=*=cpu*, torchdata<0.8, pandas, pydantic, pyyaml]

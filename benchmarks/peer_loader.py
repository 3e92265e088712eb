"""Times whole batches of our public loader and of PyG's, on one `Data`. It runs where pyg-lib is installed.

python -m benchmarks.peer_loader GRAPH.npz
"""

import json
import statistics
import sys
import time

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

import inl_scale

torch.set_num_threads(1)
arrays = np.load(sys.argv[1])
degree = torch.from_numpy(np.diff(arrays["indptr"]))
edge_index = torch.stack([torch.from_numpy(arrays["indices"]).long(), torch.repeat_interleave(degree)])
x = torch.randn(len(degree), 8)
y = torch.ones(len(degree), 112, dtype=torch.int8)
data = Data(x=x.numpy(), y=y.numpy(), edge_index=edge_index)  # PyG gathers arrays faster than tensors
options = {"input_nodes": torch.from_numpy(arrays["batches"]).flatten(), "batch_size": 1024, "is_sorted": True}
kinds = {"our loader": inl_scale.NeighborLoader, "PyG's loader": NeighborLoader}
loaders = {name: iter(kind(data, arrays["fanout"].tolist(), **options)) for name, kind in kinds.items()}
seconds = {name: [] for name in loaders}
for _ in arrays["batches"]:
    for name, batches in loaders.items():
        started = time.process_time()
        next(batches)
        seconds[name].append(time.process_time() - started)
print(json.dumps({name: statistics.median(each[2:]) for name, each in seconds.items()}))

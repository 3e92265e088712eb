"""Times one peer's sampler on a saved graph. It runs in that peer's own environment, so it imports none of ours.

python benchmarks/peer_sampler.py pyg-lib|dgl GRAPH.npz
"""

import statistics
import sys
import time

import numpy as np
import torch

torch.set_num_threads(1)
arrays = np.load(sys.argv[2])
indptr, indices, batches = (torch.from_numpy(arrays[name]).long() for name in ("indptr", "indices", "batches"))
fanout = arrays["fanout"].tolist()
if sys.argv[1] == "dgl":
    import dgl

    dgl.utils.set_num_threads(1)
    graph = dgl.graph(("csc", (indptr, indices, torch.tensor([], dtype=torch.long)))).formats("csc")
    sampler = dgl.dataloading.NeighborSampler(fanout[::-1])  # it lists the outermost hop first

    def sample(seeds):
        return sampler.sample_blocks(graph, seeds)
else:
    import pyg_lib

    def sample(seeds):
        return pyg_lib.sampler.neighbor_sample(indptr, indices, seeds, fanout, csc=True)


seconds = []
for seeds in batches:
    started = time.process_time()
    sample(seeds)
    seconds.append(time.process_time() - started)
print(statistics.median(seconds[2:]))

"""Times pyg-lib's temporal sampler on saved tables. It runs in pyg-lib's own environment, so it imports none of ours.

python benchmarks/peer_temporal.py TABLES.npz
"""

import json
import statistics
import sys
import time

import numpy as np
import pyg_lib
import torch

torch.set_num_threads(1)
arrays = np.load(sys.argv[1])


def section(word):
    names = [name.split() for name in arrays if name.startswith(f"{word} ")]
    return {
        tuple(name[1:]) if len(name) > 2 else name[1]: torch.from_numpy(arrays[" ".join(name)]).long() for name in names
    }


indptr, indices, times = map(section, ("indptr", "indices", "time"))
entity = str(arrays["entity"])
fanout = dict.fromkeys(indptr, arrays["fanout"].tolist())
found = {}
for strategy in ("last", "uniform"):
    seconds = []
    rows = []
    for seeds, seed_times in zip(*(torch.from_numpy(arrays[name]).long() for name in ("seeds", "seed_times"))):
        started = time.process_time()
        sample = pyg_lib.sampler.hetero_neighbor_sample(
            indptr,
            indices,
            {entity: seeds},
            fanout,
            node_time_dict=times,
            seed_time_dict={entity: seed_times},
            csc=True,
            disjoint=True,
            temporal_strategy=strategy,
        )
        seconds.append(time.process_time() - started)
        rows.append(sum(map(len, sample[2].values())))
    found[strategy] = [statistics.median(seconds), statistics.mean(rows)]
print(json.dumps(found))

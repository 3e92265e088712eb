"""Operator calls and waits for the device in one GPU step with its sampling, counted on the mock GPU.

python -m benchmarks.device_calls STORE
"""

import json
import sys
from collections import Counter

from benchmarks.common import PROTEINS
from benchmarks.steps import EXACT
from harness import mock_gpu
from harness.trainers import trainer_for
from inl_scale.graph.store import Store
from inl_scale.ops.collectives import Group


class Counting(mock_gpu.Rules):
    counts = Counter()

    def __torch_dispatch__(self, function, *arguments, **keywords):
        self.counts["calls"] += not function.is_view
        return super().__torch_dispatch__(function, *arguments, **keywords)


def main(path):
    mock_gpu.patch_tensors()
    mock_gpu.patch_the_rest()
    mock_gpu.report_in_a_step = lambda kind: Counting.counts.update([kind])
    found = {}
    with Counting():
        for count in (4, 8):
            settings = PROTEINS | EXACT | {"method": "inl", "environment_source": "random", "environments": count}
            trainer = trainer_for(Store(path), Group(device=mock_gpu.GPU), **settings)
            for step in trainer.plan(1)[:2]:  # the first also sets up the optimiser
                Counting.counts.clear()
                trainer.take_step(next(trainer.loader.by_environment([step])))
            found[count] = {"calls": Counting.counts["calls"], "waits": Counting.counts["host wait"]}
    return found


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1])))

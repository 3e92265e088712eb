import numpy as np

from harness.trainers import trainer_for
from inl_scale.graph.build import write_store
from tests.graphs import toy_parts


def test_a_rare_known_environment_is_in_every_step(tmp_path):
    nodes, edges = toy_parts(5000)
    nodes.domain = (np.arange(5000) < 10).astype(int)
    steps = trainer_for(write_store(tmp_path / "store", nodes, [edges]), method="groupdro", batch_size=100).plan(1)
    rare = [np.concatenate([micro.seeds for micro in step if micro.environment == 1]) for step in steps]
    assert len(rare) == 30 and all(len(set(seeds)) == 4 for seeds in rare)
    assert set(np.concatenate(rare)) == set(range(10))

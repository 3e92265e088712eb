import numpy as np

from harness.trainers import trainer_for
from inl_scale.inference.evaluation import Evaluator
from tests.graphs import toy_store


def test_one_models_summaries_are_not_served_to_the_next(tmp_path):
    store = toy_store(tmp_path / "store", features=300)  # wide, so each model projects in its own way
    first, second = (trainer_for(store, backbone="gcn", seed=seed).model for seed in (0, 1))
    second.summariser.projection.mul_(3)
    evaluator = Evaluator(store)
    evaluator.predictions(first, "valid")
    np.testing.assert_array_equal(evaluator.predictions(second, "valid"), Evaluator(store).predictions(second, "valid"))

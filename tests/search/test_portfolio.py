import inl_scale
from inl_scale.inference.saved import SavedModel
from inl_scale.search.portfolio import LARGE, candidates, without_validation
from tests.graphs import shifted_store, toy_store


def trained(store, folder, **settings):
    return SavedModel.load(inl_scale.train(store, folder, quiet=True, **settings).path).model


def test_only_a_large_graph_gets_layer_sampling(tmp_path):
    task = trained(toy_store(tmp_path / "store"), tmp_path / "run", method="linear").schema.task
    small, large = (candidates(count, False, task)["residual"] for count in (LARGE - 1, LARGE))
    assert (small.get("sampling"), large.get("sampling")) == (None, "layer")


def test_a_model_with_gates_is_not_retrained_and_one_without_is_retrained_plainly(tmp_path):
    store = shifted_store(tmp_path / "store", 900)
    settings = {"method": "inl-plus"}
    assert without_validation(settings, trained(store, tmp_path / "gated", epochs=30)) is None
    assert without_validation(settings, trained(store, tmp_path / "plain", method="erm", epochs=1)) == {"method": "erm"}

import inl_scale
from inl_scale.apps.auto.portfolio import without_validation
from inl_scale.inference.saved import SavedModel
from tests.graphs import shifted_store


def trained(store, folder, **settings):
    return SavedModel.load(inl_scale.train(store, folder, quiet=True, **settings).path).model


def test_a_model_with_gates_is_not_retrained_and_one_without_is_retrained_plainly(tmp_path):
    store = shifted_store(tmp_path / "store", 900)
    settings = {"method": "inl-plus"}
    assert without_validation(settings, trained(store, tmp_path / "gated", epochs=30)) is None
    assert without_validation(settings, trained(store, tmp_path / "plain", method="erm", epochs=1)) == {"method": "erm"}

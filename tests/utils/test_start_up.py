"""Each process imports only the slow libraries that it uses."""

import gc
import sys

import pytest

import inl_scale
from harness.processes import run
from inl_scale.utils.start_up import importing

SLOW = {"torch", "torch._dynamo", "torch_geometric", "sklearn", "scipy.stats", "ray", "lightgbm"}


def slow_imports_of(code):
    return set(run(sys.executable, "-c", f"{code}; import sys; print(*sys.modules)").splitlines()[-1].split()) & SLOW


def test_predict_loads_only_torch(tmp_path):
    store = inl_scale.generate("shift", tmp_path / "store")
    inl_scale.train(store, tmp_path / "run", method="erm", epochs=1, quiet=True)
    paths = [str(tmp_path / name) for name in ("run", "store", "predictions.csv")]
    assert slow_imports_of(f"import inl_scale; inl_scale.predict(*{paths})") == {"torch"}


def test_rays_controller_loads_no_torch():
    assert slow_imports_of("import inl_scale.engines.ray_trainer") == {"ray"}


@pytest.mark.parametrize("collecting", [True, False])
def test_importing_leaves_the_collector_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(ImportError), importing():
            import no_such_module  # noqa: F401
        assert (gc.isenabled(), gc.get_freeze_count()) == (collecting, 0)
    finally:
        gc.enable()

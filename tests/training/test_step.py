import pytest

from tests.graphs import history
from tests.oracle import BACKBONES


@pytest.mark.parametrize("backbone", list(BACKBONES))
def test_bfloat16_follows_float32(train, tmp_path, backbone, monkeypatch):
    for name, value in {"WIDE": 2, "FEWEST_PRODUCTS": 0, "has_bfloat16": lambda: True}.items():
        monkeypatch.setattr(f"inl_scale.ops.layers.{name}", value)
    for precision in ("full", "bfloat16"):
        train("--epochs", 2, "--dropout", 0, "--backbone", backbone, "--precision", precision, out=precision).ok()
    full, short = (history(tmp_path / name)[0]["loss"] for name in ("full", "bfloat16"))
    assert full != short == pytest.approx(full, rel=0.03)

import json

import pytest

from tests import curves


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("curves")
    curves.write_stores(folder)
    return folder


@pytest.mark.parametrize("name", curves.CASES)
def test_training_follows_its_recorded_curve(stores, name):
    recorded = json.loads(curves.RECORD.read_text())[name]
    # The first weights are drawn in float32, whose last bit depends on the processor.
    assert curves.curve(stores, name) == pytest.approx(recorded, abs=1e-6)

import csv

import numpy as np
import pytest

from inl_scale.graph.build import write_store
from tests.graphs import toy_parts


@pytest.mark.parametrize("options", [{}, {"classes": 2}, {"multilabel": True}])
def test_predictions_carry_own_ids_and_do_not_depend_on_chunks(train, cli, tmp_path, monkeypatch, options):
    nodes, edges = toy_parts(**options)
    nodes.splits.member_of = nodes.splits.member_of[::-1]  # so that the store's order is not the user's
    store = write_store(tmp_path / "store", nodes, [edges]).path
    train("--epochs", 25, "--dtype", "float64", "--lr", 0.03, data=store).ok()

    def predict():
        cli("predict", tmp_path / "run", store, "--out", tmp_path / "p.csv", "--embeddings", tmp_path / "e.csv").ok()
        rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
        return rows, np.array([[float(row[f"p_{name}"]) for name in nodes.classes] for row in rows])

    rows, probabilities = predict()
    assert [row["id"] for row in rows] == list(nodes.ids)
    assert (
        np.mean([f"c{index % len(nodes.classes)}" in row["prediction"].split(";") for index, row in enumerate(rows)])
        > 0.6
    )
    assert (tmp_path / "e.csv").read_text().splitlines()[0].count(",") == 8
    monkeypatch.setattr("inl_scale.graph.view.CHUNK_EDGES", 9)
    monkeypatch.setattr("inl_scale.graph.view.CHUNK_NODES", 3)
    np.testing.assert_allclose(predict()[1], probabilities, atol=1e-12)

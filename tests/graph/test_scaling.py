"""No column can wreck a model, and every column that training sees counts."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import inl_scale
from inl_scale.config.schema import SchemaSettings
from inl_scale.graph.build import write_store
from inl_scale.graph.feature_names import Features
from inl_scale.graph.features import FeatureReader
from inl_scale.graph.schema import fit_schema
from inl_scale.ops.sparse import dense
from tests.graphs import toy_parts
from tests.tables import read_table, separable, write_tables

LATER = np.arange(300) >= 180


def trained(tmp_path, name, **columns):
    tables = write_tables(tmp_path / name, **columns)
    run = inl_scale.train(tables, tmp_path / f"{name} run", method="erm", epochs=15, quiet=True)
    return run, np.array(read_table(inl_scale.predict(run.path, tables, tmp_path / "p.parquet"))["p_1"])


@pytest.mark.parametrize("asleep", [7.0, np.nan, "old"])
def test_a_column_that_wakes_up_later_changes_nothing(tmp_path, caplog, asleep):
    awake = np.random.default_rng(0).choice(["new", "old"], 300) if asleep == "old" else 1e4 * np.arange(300.0)
    run, woken = trained(tmp_path, "woken", **separable(), late=np.where(LATER, awake, asleep))
    assert "Switched off, being constant or empty in all that training sees: 'late'" in caplog.text
    assert [name for name in run.model.features if name.startswith("late")]
    np.testing.assert_array_equal(woken, trained(tmp_path, "still", **separable(), late=np.full(300, asleep))[1])


@pytest.mark.parametrize("row", [10, 201])
@pytest.mark.parametrize("wild", [1e30, -1e9])
def test_one_wild_value_wrecks_nothing(tmp_path, row, wild):
    columns = separable()
    columns["signal"][row] = wild
    run, _ = trained(tmp_path, "wild", **columns)
    assert run.scores["test"] > 0.95 and run.scores["valid"] > 0.9
    assert run.model.predictor.schema.scaling.scale[0] == pytest.approx(np.std(separable()["signal"][:180]), rel=0.02)


def test_large_numbers_keep_their_precision(tmp_path):
    label = separable()["label"]
    millis = 1_700_000_000_000 + 30_000 * label + np.random.default_rng(0).integers(30_000, size=300)
    run, predicted = trained(tmp_path, "millis", label=label, at=millis)
    assert run.scores["test"] == 1
    ring = torch.stack([torch.arange(300), torch.arange(300).roll(2)])
    np.testing.assert_allclose(
        run.model(torch.tensor(millis)[:, None], ring).softmax(1)[:, 1].detach(), predicted, atol=1e-5
    )


def test_a_category_of_unlabelled_training_nodes_is_a_feature(tmp_path):
    accounts, merchant = np.arange(200), np.arange(200) % 10
    run = inl_scale.train(
        write_tables(
            tmp_path / "tables",
            {"source": accounts, "target": 200 + merchant},
            id=np.arange(210),
            split=["train"] * 120 + ["valid"] * 40 + ["test"] * 40 + ["train"] * 10,
            label=[*(merchant % 2), *[None] * 10],
            trade=[None] * 200 + ["food", "crypto"] * 5,
        ),
        tmp_path / "run",
        epochs=20,
        quiet=True,
    )
    assert run.model.features == ["trade=crypto", "trade=food"] and run.scores["test"] == 1


@pytest.mark.parametrize("kind", ["raw", "number"])
def test_sparse_rows_read_as_the_dense_formula(tmp_path, kind):
    nodes, edges = toy_parts(sparse=True, features=300)
    x = nodes.x.toarray().astype(np.float32).astype(float)
    x[:54, 0], x[60, 1:] = 1, 99
    nodes.x, nodes.features = sp.csr_matrix(x), Features.numbered(300, kind)
    store = write_store(tmp_path / "store", nodes, [edges])
    schema = fit_schema(store, SchemaSettings())
    read = dense(FeatureReader(store, schema, 2, torch.float64, torch.device("cpu"))(torch.arange(90)))

    seen, reach = x[:54], 6 * x[:54].std(axis=0)
    expected = x.clip(np.minimum(seen.min(0), seen.mean(0) - reach), np.maximum(seen.max(0), seen.mean(0) + reach))
    kept = (reach > 0) | ((np.arange(300) == 0) & (kind == "raw"))
    expected = expected[:, kept] if kind == "raw" else (expected - seen.mean(0))[:, kept] / seen.std(0)[kept]
    ordinary = store.moments(0).wild[kept] == 0
    assert store.features.sparse is not None and len(schema.features) == 300 and ordinary.mean() > 0.9
    np.testing.assert_allclose(read[:, ordinary], expected[:, ordinary], atol=1e-9)


def test_a_model_has_no_weights_for_empty_columns(tmp_path):
    nodes, edges = toy_parts()
    nodes.x = sp.hstack([sp.csr_matrix(nodes.x), sp.csr_matrix((90, 200_000))], format="csr")
    model = inl_scale.train(write_store(tmp_path / "store", nodes, [edges]), tmp_path / "run", epochs=1).model
    assert len(model.features) == 200_006 and sum(each.numel() for each in model.parameters()) < 100_000


def test_one_wild_edge_weight_leaves_the_others_their_size(tmp_path):
    nodes, edges = toy_parts(weighted=True)
    edges.weight[np.flatnonzero((np.maximum(edges.source, edges.target) < 54) & (edges.source != edges.target))[0]] = (
        1e30
    )
    assert 1 < fit_schema(write_store(tmp_path / "store", nodes, [edges]), SchemaSettings()).weight_scale < 2

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import inl_scale
from inl_scale.config.run import Config
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import write_store
from inl_scale.graph.feature_names import Features
from inl_scale.graph.splits import Splits
from inl_scale.ops.collectives import Group
from inl_scale.training.setup import LARGE, sampling_for
from tests.graphs import NETWORK_METHODS, assert_same_run, history, toy_parts


@pytest.mark.parametrize("method", NETWORK_METHODS)
def test_test_nodes_change_no_trained_weight(train, tmp_path, method):
    for name, count in (("before", 90), ("after", 100)):
        nodes, edges = toy_parts(weighted=True)
        nodes.features = Features.numbered(6, "number")
        chunks = [edges]
        if name == "after":  # other features, labels, domains and edges, a new class, and ten more nodes
            random = np.random.default_rng(5)
            nodes.ids, nodes.classes = np.array([f"n{index}" for index in range(count)]), [*nodes.classes, "new"]
            nodes.x = np.vstack([nodes.x[:72], 50 * random.normal(size=(28, 6))])
            nodes.y, nodes.domain = (
                np.r_[old[:72], random.integers(top, size=28)] for old, top in ((nodes.y, 4), (nodes.domain, 3))
            )
            nodes.splits = Splits(np.r_[nodes.splits.member_of, [2] * 10], nodes.splits.tiers)
            kept = np.maximum(edges.source, edges.target) < 72
            chunks = [Edges(edges.source[kept], edges.target[kept], edges.weight[kept])]
            chunks.append(
                Edges(random.integers(72, count, size=200), random.integers(count, size=200), np.full(200, 99))
            )
        train(
            "--method",
            method,
            "--epochs",
            3,
            data=write_store(tmp_path / f"{name} store", nodes, chunks).path,
            out=name,
        ).ok()
    assert_same_run(tmp_path / "before", tmp_path / "after", tolerance=0)


def test_validation_nodes_reach_training_only_when_transductive(train, tmp_path):
    for name in ("before", "after"):
        nodes, edges = toy_parts()
        nodes.x[54:72] += name == "after"
        store = write_store(tmp_path / f"{name} store", nodes, [edges]).path
        train("--epochs", 1, data=store, out=name).ok()
        train("--epochs", 1, "--transductive", data=store, out=f"{name} seen").ok()
    assert_same_run(tmp_path / "before", tmp_path / "after", tolerance=0)
    with pytest.raises(AssertionError):
        assert_same_run(tmp_path / "before seen", tmp_path / "after seen")


def test_training_leaves_the_callers_random_state_alone(toy, tmp_path):
    state = torch.get_rng_state()
    inl_scale.train(toy.path, tmp_path / "run", epochs=1, quiet=True)
    assert torch.equal(torch.get_rng_state(), state)


def test_weight_decay_means_the_same_for_one_label_and_for_many(tmp_path):
    """Copies of one label pull on its own output weights as that label does alone."""
    nodes, edges = toy_parts(multilabel=True)
    ratios = []
    for copies in (1, 50):
        own = replace(
            nodes, y=np.repeat(nodes.y[:, :1].clip(min=0), copies, axis=1), classes=list(map(str, range(copies)))
        )
        store = write_store(tmp_path / f"store {copies}", own, [edges])
        inl_scale.train(
            store, tmp_path / str(copies), method="erm", weight_decay=0.01, epochs=60, patience=0, quiet=True
        )
        ratios.append(history(tmp_path / str(copies))[-1]["loss"])
    assert ratios[1] < 1.5 * ratios[0]


def test_the_defaults_learn_on_real_proteins(shared, tmp_path):
    scores = inl_scale.train(shared / "real_shifts" / "proteins", tmp_path, epochs=15, quiet=True).scores
    assert (scores["fly"] + scores["fission-yeast"]) / 2 > 0.63


@pytest.mark.parametrize(
    ("nodes", "degree", "asked", "expected"),
    [
        (LARGE, 300, "auto", "layer"),
        (LARGE - 1, 300, "auto", "uniform"),
        (LARGE, 10, "auto", "uniform"),
        (LARGE, 300, "uniform", "uniform"),
    ],
)
def test_only_a_large_dense_graph_gets_layer_sampling(nodes, degree, asked, expected):
    view = SimpleNamespace(num_nodes=nodes, num_entries=nodes * degree)
    assert sampling_for(view, Config(sampling=asked), Group()) == expected

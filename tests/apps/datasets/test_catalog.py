"""Named data sets, generators and downloads, and the real graphs where they are at hand."""

import errno
import gzip
import http.server
import json
import pickle
import re
import shutil
import sys
import threading
import zipfile
from functools import partial
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import scipy.sparse as sp

import inl_scale
from harness.processes import ROOT, run
from inl_scale.apps.datasets.catalog import Origin
from inl_scale.apps.datasets.download import Files
from inl_scale.apps.datasets.shift import most_alike
from inl_scale.config.run import Config, load_config
from inl_scale.graph.schema import fit_schema
from inl_scale.graph.store import Store
from inl_scale.methods.table import resolve
from tests.graphs import history
from tests.tables import edges_at, features


def counts(store):
    facts = inl_scale.info(store)
    return facts["nodes"], facts["edges"], facts["features"], len(facts["classes"])


def sizes(store):
    return {name: len(store.members(name)) for name in store.manifest.splits}


def trains(store, tmp_path, **settings):
    run = inl_scale.train(store, tmp_path / "run", **({"method": "erm", "epochs": 3, "quiet": True} | settings))
    assert history(run.path)[-1]["loss"] < history(run.path)[0]["loss"]
    return run


@pytest.mark.parametrize(
    ("name", "folder", "expected"),
    [
        ("cora", "planetoid", (2708, 5278, 1433, 7)),
        ("citeseer", "planetoid/CiteSeer", (3327, 4552, 3703, 6)),
        ("photo", "amazon", (7650, 119_081, 745, 8)),
        ("webkb", "webkb", (183 + 183 + 251, 277 + 279 + 450, 1703, 5)),
    ],
)
def test_real_named_graphs(shared, cli, tmp_path, name, folder, expected):
    cli("import", name, "--from", shared / folder, "--out", tmp_path / "store").ok()
    assert counts(tmp_path / "store") == expected
    assert trains(tmp_path / "store", tmp_path).scores["train"] > 0.3


@pytest.mark.slow
def test_real_twitch(shared, tmp_path):
    store = Store(inl_scale.import_graph("twitch", tmp_path / "store", from_dir=shared / "twitch"))
    assert sizes(store) == {"train": 9498, "valid": 7126, "ES": 4648, "FR": 6549, "PTBR": 1912, "RU": 4385, "TW": 2772}
    assert counts(store)[1:3] == (492_575, 3170) and store.features.sparse[2].max() == 1
    assert store.labels[store.members("RU")].mean() == pytest.approx(0.245, abs=5e-4)
    run = trains(store, tmp_path, method="inl", micro_batch=1024)
    assert 0.57 < np.mean([run.scores[name] for name in store.test_sets]) < 0.67
    assert sum(size > 950 for size in history(run.path)[-1]["environment_sizes"]) >= 2
    assert history(run.path)[-1]["modularity"] > 0.04  # and not the saddle where every row of C is uniform


@pytest.mark.parametrize(
    ("number", "nodes", "edges", "unknown"),
    [(1, 8184, 294_196, 687), (2, 26_495, 1_162_656, 2253), (3, 18_290, 755_075, 1455)],
)
def test_real_facebook100(shared, cli, tmp_path, number, nodes, edges, unknown):
    outcome = cli(
        "import", "facebook100", "--from", shared / "facebook100", "--training-set", number, "--out", tmp_path / "store"
    ).ok()
    store = Store(tmp_path / "store")
    assert "Penn94 is absent" in outcome.err and sizes(store) == {"train": nodes, "valid": 27_238, "Brown11": 8600}
    assert (store.adjacency.degree[0].sum() // 2, nodes - len(store.labelled("train"))) == (edges, unknown)
    if number == 1:
        trains(store, tmp_path)


def test_real_facebook_pages_as_tables(shared, tmp_path):
    folder = shared / "facebook_pages"
    table, words = (
        pyarrow.csv.read_csv(folder / "facebook_target.csv"),
        json.loads((folder / "facebook.json").read_text()),
    )
    pyarrow.parquet.write_table(
        table.append_column("words", pa.array([words[str(each)] for each in table["id"].to_pylist()])),
        tmp_path / "nodes.parquet",
    )
    columns = {"label": "page_type", "source": "id_1", "target": "id_2", "ignore": "facebook_id,page_name"}
    store = inl_scale.import_graph(
        "tables", tmp_path / "store", nodes=tmp_path / "nodes.parquet", edges=folder / "facebook_edges.csv", **columns
    )
    assert counts(store) == (22_470, 170_823, 4714, 4) and Store(store).manifest.dropped["self-loops"] == 179
    assert trains(store, tmp_path).scores["test"] > 0.85


def test_real_patents_split_by_the_time_of_their_edges(shared, tmp_path):
    files = {"nodes": shared / "patent" / "node2label.txt", "edges": shared / "patent" / "patent.txt"}
    times = {"split_by": 3, "edge_time": 3, "train": "..0.6", "valid": "0.6001..0.8"}
    store = inl_scale.import_graph("tables", tmp_path / "store", **files, id=1, label=2, **times)
    assert counts(store) == (12_214, 41_916, 5, 6)
    early = {
        tuple(sorted(edge[:2])) for edge in np.loadtxt(files["edges"]).tolist() if edge[2] <= 0.6 and edge[0] != edge[1]
    }
    assert Store(store).adjacency.degree[0].sum() == 2 * len(early)
    trains(store, tmp_path)


@pytest.mark.parametrize(
    ("stem", "expected"),
    [("ppi_homo_sapiens/PPI", (3890, 37_845, 5, 50)), ("dblp_prone/dblp", (51_264, 127_968, 5, 60))],
)
def test_real_communities_as_tables(shared, tmp_path, stem, expected):
    labels = [[] for _ in range(expected[0])]
    for label, line in enumerate((shared / f"{stem}.cmty").read_text().splitlines()):
        for node in line.split():
            labels[int(node)].append(label)
    column = labels if "PPI" in stem else [own[0] for own in labels]
    pyarrow.parquet.write_table(pa.table({"id": range(len(labels)), "label": column}), tmp_path / "nodes.parquet")
    store = inl_scale.import_graph(
        "tables", tmp_path / "store", nodes=tmp_path / "nodes.parquet", edges=shared / f"{stem}.ungraph"
    )
    assert counts(store) == expected
    trains(store, tmp_path)


def write_ogb(folder, **tables):
    for name, rows in tables.items():
        path = folder / f"{name}.csv.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        with gzip.open(path, "wt") as file:
            np.savetxt(file, rows, "%.10g", delimiter=",")


@pytest.fixture
def ogb(tmp_path):
    """Both data sets in OGB's exact layout, with 160 nodes."""
    random, nodes = np.random.default_rng(0), np.arange(160)
    edges = np.stack([np.tile(nodes, 2), np.r_[(nodes + 8) % 160, (nodes + 1) % 160]], axis=1)
    common = {"raw/edge": edges, "raw/num-node-list": [160], "raw/num-edge-list": [320]}
    species = np.array([3702, 4932, 6239, 7227, 7955, 9606, 10090, 511145])[nodes % 8]
    own = {
        ("arxiv", "time"): {
            "raw/node-feat": random.normal(size=(160, 128)),
            "raw/node-label": nodes // 4,
            "raw/node_year": 2005 + nodes % 16,
        },
        ("proteins", "species"): {
            "raw/edge-feat": np.arange(320)[:, None] + np.arange(8),
            "raw/node-label": random.random((160, 112)) < 0.1,
            "raw/species": species,
        },
    }
    for (name, kind), tables in own.items():
        splits = {
            f"split/{kind}/{split}": rows
            for split, rows in zip(("train", "valid", "test"), np.split(nodes, [100, 130]))
        }
        write_ogb(tmp_path / "ogb" / name, **common, **tables, **splits)
    return tmp_path / "ogb"


def test_ogb_layouts(ogb, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("inl_scale.apps.datasets.ogb_raw.CHUNK_ROWS", 50)
    arxiv = Store(inl_scale.import_graph("ogbn-arxiv", tmp_path / "arxiv", from_dir=ogb / "arxiv"))
    assert sizes(arxiv) == {"train": 70, "valid": 30, "2015-2016": 20, "2017-2018": 20, "2019-2020": 20}
    assert arxiv.manifest.tier_sizes == [70, 100, 120, 140, 160]  # each test set sees no later paper
    own = Store(inl_scale.import_graph("ogbn-arxiv", tmp_path / "own", from_dir=ogb / "arxiv", split="ogb"))
    assert sizes(own) == {"train": 100, "valid": 30, "test": 30} and own.manifest.tier_sizes == [160]
    trains(arxiv, tmp_path, config=ROOT / "launch" / "arxiv.yaml")

    raw = ogb / "proteins" / "raw"
    (raw / "species.csv.gz").rename(raw / "node_species.csv.gz")  # as ogb's loader leaves it
    proteins = Store(inl_scale.import_graph("ogbn-proteins", tmp_path / "proteins", from_dir=ogb / "proteins"))
    assert counts(proteins) == (160, 320, 8, 112) and list(sizes(proteins))[2:] == [
        "species-9606",
        "species-10090",
        "species-511145",
    ]
    # Node 3 has edges 3, 155 and 162 among the training species, and edge 163 to the validation one.
    assert [features(proteins, tier)["mean edge feature 0"][3] for tier in (0, 1)] == pytest.approx([320 / 3, 483 / 4])
    trains(proteins, tmp_path / "second", config=ROOT / "launch" / "proteins.yaml", method="inl")
    command = ("import", "ogbn-proteins", "--from", ogb / "proteins", "--out", tmp_path / "proteins")
    cli(*command, "--species", "1,2").refused("3702,4932")
    (raw / "edge-feat.csv.gz").write_bytes((raw / "edge-feat.csv.gz").read_bytes()[:900])
    cli(*command).refused("edge-feat.csv.gz", "again")


def test_the_real_arxiv_years(shared, tmp_path):
    raw = shutil.copytree(shared / "ogbn_arxiv" / "raw", tmp_path / "arxiv", copy_function=shutil.copyfile)
    raw.chmod(0o755)
    write_ogb(raw, **{"edge": [[0, 1]], "num-edge-list": [1], "node-feat": np.ones(169_343)})
    store = Store(inl_scale.import_graph("ogbn-arxiv", tmp_path / "store", from_dir=raw))
    assert list(sizes(store).values()) == [17_401, 23_724, 28_374, 51_241, 48_603]


@pytest.mark.parametrize("name", ["proteins", "arxiv"])
def test_scores_equal_ogbs_evaluator(ogb, tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "outdated", None)  # or importing ogb asks the network for newer releases
    from ogb.nodeproppred import Evaluator

    store = Store(inl_scale.import_graph(f"ogbn-{name}", tmp_path / "store", from_dir=ogb / name))
    schema, random = fit_schema(store, Config()), np.random.default_rng(1)
    y = schema.targets(store, store.members("valid"))
    p = random.random((len(y), len(schema.task.classes))).round(1)  # with ties
    if name == "proteins":
        y[:, :5], y[0, 5:] = 0, -1  # labels with one value, and missing ones
        asked = {"y_true": np.where(y < 0, np.nan, y), "y_pred": p}
    else:
        p[np.arange(10), y[:10] % p.shape[1]] = 2
        asked = {"y_true": y[:, None], "y_pred": p.argmax(1)[:, None]}
    (expected,) = Evaluator(f"ogbn-{name}").eval(asked).values()
    assert 0 < schema.task.score(p, y) == pytest.approx(expected, abs=1e-12)


def test_elliptic_layout(tmp_path):
    random, ids = np.random.default_rng(0), 230_000_000 + np.arange(490)
    np.savetxt(
        tmp_path / "elliptic_txs_features.csv",
        np.c_[ids, np.arange(490) // 10 + 1, random.normal(size=(490, 165))],
        "%.12g",
        delimiter=",",
    )
    classes = "".join(f"{each},{['1', '2', '2', '2', 'unknown'][each % 5]}\n" for each in ids[::-1])
    (tmp_path / "elliptic_txs_classes.csv").write_text("txId,class\n" + classes)
    (tmp_path / "elliptic_txs_edgelist.csv").write_text(
        "txId1,txId2\n" + "".join(f"{each},{each + 1}\n" for each in ids[::2])
    )
    store = Store(inl_scale.import_graph("elliptic", tmp_path / "store", from_dir=tmp_path))
    assert counts(store) == (490, 245, 165, 2) and list(sizes(store).values()) == [50, 50, *[40] * 8, 10]
    assert (store.manifest.tier_sizes[0], len(store.labelled("train"))) == (50, 40)
    run = trains(store, tmp_path)
    assert run.metric == "f1" and run.model.classes[run.model.predictor.schema.task.positive] == "illicit"
    assert inl_scale.evaluate(run.path, store)["macro-f1"].keys() == run.scores.keys()


class Handler(http.server.SimpleHTTPRequestHandler):
    def copyfile(self, source, output):
        self.server.served.append(self.path)
        output.write(source.read(500 if self.server.breaks_off else -1))

    def log_message(self, *arguments):
        """Quiet."""


def test_downloads(ogb, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("INL_SCALE_CACHE", str(tmp_path / "cache"))
    shutil.make_archive(ogb / "arxiv", "zip", ogb, "arxiv")
    with http.server.HTTPServer(("127.0.0.1", 0), partial(Handler, directory=ogb)) as server:
        server.served, server.breaks_off = [], True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rest = ("--mirror", f"http://127.0.0.1:{server.server_port}", "--out", tmp_path / "store")
        try:
            cli("import", "ogbn-arxiv", *rest).refused("cannot download", "arxiv.zip", "--from")
            cli("import", "twitch", *rest).refused("404")
            server.breaks_off = False
            assert "arxiv.zip" in cli("import", "ogbn-arxiv", *rest).ok().err
            cli("import", "ogbn-arxiv", *rest).ok()
        finally:
            server.shutdown()
    assert server.served == ["/arxiv.zip"] * 2 and counts(tmp_path / "store") == (160, 320, 128, 40)


def test_a_full_disk_keeps_a_download(tmp_path, monkeypatch):
    monkeypatch.setenv("INL_SCALE_CACHE", str(tmp_path))
    files = Files("set", "http://127.0.0.1:9", Origin())
    files.cache.mkdir(parents=True)
    zipfile.ZipFile(files.cache / "all.zip", "w").close()
    monkeypatch.setattr(zipfile.ZipFile, "extractall", mock.Mock(side_effect=OSError(errno.ENOSPC, "full")))
    with pytest.raises(OSError, match="full"):
        files.unpacked("all.zip")
    assert (files.cache / "all.zip").exists()


def test_planetoid_pickles_run_no_code(cli, tmp_path):
    (tmp_path / "ind.cora.allx").write_bytes(pickle.dumps(print, protocol=2))
    cli("import", "cora", "--from", tmp_path, "--out", tmp_path / "store").refused("ind.cora.allx", "print")


@pytest.mark.parametrize(
    ("options", "in_training", "in_test"),
    [
        ({}, 0.7, 1 / 3),
        ({"ratio": 0.9, "environments": 2, "recipe": "as-published"}, 0.9, 0.5),
        ({"reverse": True, "noise": "skewed"}, 0.7, 0.15),
    ],
)
def test_shift_ties_classes_to_environments_in_training_only(tmp_path, options, in_training, in_test):
    store = Store(inl_scale.generate("shift", tmp_path / "store", **options))
    agrees = store.truth.environment == store.labels % options.get("environments", 3)
    assert [agrees[store.members(name)].mean() for name in ("train", "test")] == pytest.approx(
        [in_training, in_test], abs=0.05
    )
    assert sizes(store) == {"train": 1785, "valid": 315, "test": 900} and store.domains is None
    assert store.truth.invariant_edges.mean() == 0.5 == store.truth.invariant_features.mean()
    assert np.bincount(store.labels[store.members("train")]).min() > 100
    ids = [
        {each.split(":")[1] for each in store.ids.take(store.members(name)).to_pylist()} for name in ("train", "test")
    ]
    assert not ids[0] & ids[1]


def test_the_clean_graph_is_the_shifted_one_without_its_variant_part(tmp_path):
    both, clean = (Store(inl_scale.generate("shift", tmp_path / signal, signal=signal)) for signal in ("both", "none"))
    assert np.array_equal(both.features.dense[:, :64], clean.features.dense) and np.array_equal(
        both.split_numbers, clean.split_numbers
    )
    assert np.array_equal(both.adjacency.indices[both.truth.invariant_edges], clean.adjacency.indices)


def test_variant_edges_are_the_most_alike_pairs(monkeypatch):
    monkeypatch.setattr("inl_scale.apps.datasets.shift._PAIRS_AT_ONCE", 300)
    random = np.random.default_rng(0)
    x, existing = random.normal(size=(60, 4)), sp.random(60, 60, 0.2, random_state=0, format="csr")
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    dense = np.where(np.triu(existing.toarray() == 0, 1), unit @ unit.T, -9)
    assert set(np.ravel_multi_index(most_alike(x, existing, 50, random), dense.shape)) == set(
        dense.ravel().argsort()[-50:]
    )


@pytest.mark.parametrize("gnn", ["gcn", "sgc", "gat"])
def test_eerm_shift_copies_differ_by_an_offset_on_the_spurious_features(tmp_path, gnn):
    store = Store(inl_scale.generate("eerm-shift", tmp_path / "store", gnn=gnn))
    gap = store.features.dense[store.members("test-8")] - store.features.dense[store.members("train")]
    assert len(store.test_sets) == 8 and np.bincount(store.labels, minlength=10).min() > 0
    assert not gap[:, :-10].any() and gap[0, -10:].all() and gap[:, -10:].std(axis=0).max() < 1e-3


def test_proteins_like_has_exact_sizes_and_can_be_learned(tmp_path):
    store = Store(inl_scale.generate("proteins-like", tmp_path / "store", scale=0.01))
    assert counts(store)[0::2] == (1325, 8) and store.manifest.dropped == {"self-loops": 0, "repeated edges": 0}
    assert len(store.test_sets) == 3 and len(edges_at(store, 0)) == store.adjacency.degree[0].sum()
    assert trains(store, tmp_path, backbone="sage", epochs=10, batch_size=100, weight_decay=0).scores["valid"] > 0.6


@pytest.mark.parametrize("name", ["arxiv", "proteins"])
def test_the_launch_configs_are_valid(name):
    assert resolve(load_config(ROOT / "launch" / f"{name}.yaml", {})).method == "inl"


def test_webkb_gives_its_universities_one_numbering(shared, tmp_path, cli):
    store = inl_scale.import_graph("webkb", tmp_path / "store", from_dir=shared / "webkb")
    for split in inl_scale.info(store)["splits"].values():
        assert max(split["class_counts"], key=split["class_counts"].get) == "student"
    twins = shutil.copytree(shared / "webkb", tmp_path / "twins", ignore=shutil.ignore_patterns("cornell"))
    shutil.copytree(twins / "texas", twins / "cornell")
    cli("import", "webkb", "--from", twins, "--out", tmp_path / "store").refused("copy of Texas")


def test_ogb_products_and_papers(tmp_path):
    random, nodes = np.random.default_rng(0), np.arange(60)
    x, ends = random.normal(size=(60, 5)).astype(np.float32), random.integers(60, size=(2, 200))
    members = dict(zip(("train", "valid", "test"), np.split(nodes[::2], [20, 25])))
    tables = {"edge": ends.T, "num-node-list": [60], "num-edge-list": [200], "node-feat": x, "node-label": nodes % 3}
    write_ogb(tmp_path / "products" / "raw", **tables)
    write_ogb(tmp_path / "products" / "split" / "sales_ranking", **members)
    write_ogb(tmp_path / "papers" / "split" / "time", **members)
    np.savez_compressed(tmp_path / "papers" / "data.npz", node_feat=x, edge_index=ends, node_year=2000 + nodes[:, None])
    np.savez(tmp_path / "papers" / "node-label.npz", node_label=np.where(nodes % 2, np.nan, nodes % 3)[:, None])
    for name, folder, tiers in (("products", "products", [50, 55, 60]), ("papers100M", "papers", [39, 49, 60])):
        store = Store(inl_scale.import_graph(f"ogbn-{name}", tmp_path / f"{name} store", from_dir=tmp_path / folder))
        assert sizes(store) == {"train": 20, "valid": 5, "test": 5} and store.manifest.tier_sizes == tiers
        assert store.manifest.metric == "accuracy" and (store.features.dense == x[store.table_rows]).all()


@pytest.mark.parametrize("kind", ["PygNodePropPredDataset", "NodePropPredDataset"])
def test_ogbs_objects_are_data(ogb, tmp_path, monkeypatch, kind):
    monkeypatch.setitem(sys.modules, "outdated", None)

    folder = (ogb / "proteins").rename(ogb / "ogbn_proteins")
    (folder / "RELEASE_v1.txt").touch()
    (folder / "processed").mkdir()
    monkeypatch.chdir(ogb.parent)
    recipe = next(
        code
        for code in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text())
        if "ogb" in code
    )
    made = {}
    for _ in range(2):  # the second time reads ogb's own cache
        exec(recipe.replace("PygNodePropPredDataset", kind).replace('"dataset"', repr(str(ogb))), made)
    run = inl_scale.train(made["data"], tmp_path / "run", epochs=1, method="vrex")
    assert run.metric == "roc-auc" and list(run.scores) == ["train", "valid", "test"]
    assert len(run.model.predictor.schema.edges.names) == 8


def test_ogb_makes_no_release_check():
    code = "from inl_scale.apps.datasets.ogb_raw import entry_of; entry_of('ogbn-arxiv'); "
    code += "print(sys.modules['ogb'].version.check_outdated)"
    fake = "import sys, types; sys.modules['outdated'] = types.SimpleNamespace(check_outdated=print); "
    assert run(sys.executable, "-c", fake + code).strip() == "None"

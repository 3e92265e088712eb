"""Training, through the command line."""

import csv
import errno
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file
from tensorboardX.proto.event_pb2 import Event

import inl_scale
from inl_scale.files import exclusive
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import write_store
from inl_scale.graph.feature_names import Features
from inl_scale.graph.splits import Splits
from inl_scale.methods.table import METHODS
from inl_scale.training.trainer import Trainer
from tests.graphs import assert_same_run, history, last_checkpoint, shifted_store, toy_parts, toy_store
from tests.oracle import BACKBONES
from tests.processes import INL_SCALE, run

SMALL = ("--hidden", 8, "--cluster-steps", 2, "--fanout", "3,2", "--batch-size", 30)


@pytest.fixture
def train(cli, toy, tmp_path):
    return lambda *more, out="run", data=toy.path: cli(
        "train", data, "--out", tmp_path / out, "--method", "inl", *SMALL, *more
    )


@pytest.mark.parametrize("backbone", list(BACKBONES))
@pytest.mark.parametrize("method", list(METHODS))
def test_every_method_learns_with_every_backbone(train, tmp_path, method, backbone):
    train(
        "--method",
        method,
        "--backbone",
        backbone,
        "--epochs",
        10,
        "--flips",
        1,
        "--lr",
        0.03,
        "--hidden",
        16,
        "--dropout",
        0,
    ).ok()
    losses = [line["loss"] for line in history(tmp_path / "run")]
    assert min(losses) < 0.95 * losses[0]


@pytest.mark.parametrize("method", list(METHODS))
def test_test_nodes_change_no_trained_weight(train, tmp_path, method):
    for name, count in (("before", 90), ("after", 100)):
        nodes, edges = toy_parts(weighted=True)
        nodes.features = Features.numbered(6, "number")
        chunks = [edges]
        if name == "after":  # other features, labels, domains and edges, a new class, and ten more nodes
            random = np.random.default_rng(5)
            nodes.ids, nodes.classes = np.arange(count), [*nodes.classes, "new"]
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


def test_the_run_folder_keeps_the_best_epoch_and_its_config_repeats_it(train, cli, toy, tmp_path):
    outcome, folder = train("--epochs", 60, "--patience", 4, "--lr", 0.05).ok(), tmp_path / "run"
    result, valid = json.loads((folder / "result.json").read_text()), [line["valid"] for line in history(folder)]
    assert result["best_epoch"] == np.argmax(valid) + 1 == len(valid) - 4
    assert result["scores"]["valid"] == max(valid) > 0.6
    assert f"{result['scores']['test']:.4f}" in outcome.out and "epoch 2: loss" in outcome.err
    assert json.loads(cli("evaluate", folder, toy.path, "--json").ok().out)["scores"] == result["scores"]
    assert len(list((folder / "checkpoints").iterdir())) == 3
    assert yaml.safe_load((folder / "config.yaml").read_text())["penalty"] == 0.01
    cli("train", toy.path, "--config", folder / "config.yaml", "--out", tmp_path / "again").ok()
    assert_same_run(tmp_path / "again", folder, tolerance=0)

    (board,), shown = (folder / "tensorboard").iterdir(), []
    records = board.read_bytes()
    while records:
        size = int.from_bytes(records[:8], "little")
        shown += [
            value.simple_value
            for value in Event.FromString(records[12 : 12 + size]).summary.value
            if value.tag == "valid"
        ]
        records = records[16 + size :]
    assert shown == pytest.approx(valid)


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


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--method", "inll"), ("inll", "erm")),
        (("--backbone", "mlp"), ("mlp", "sage")),
        (("--lr", "fast"), ("--lr", "fast")),
        (("--lr", "nan"), ("--lr",)),
        (("--epochs", 0), ("--epochs",)),
        (("--fanout", "5,0"), ("--fanout",)),
        (("--layers", 3), ("--fanout", "3 layers")),
        (("--backbone", "gat", "--hidden", 30), ("--heads",)),
        (("--positive", "c1"), ("binary",)),
        (("--workers", 2, "--min-workers", 3), ("--min-workers",)),
        (("--colour", "red"), ("--colour",)),
        (("--config", "absent.yaml"), ("absent.yaml",)),
        (("--plugins", "no_such_module"), ("no_such_module",)),
    ],
)
def test_bad_settings_get_one_line_before_anything_starts(train, tmp_path, flags, words):
    outcome = train("--workers", 2, *flags)
    outcome.refused(*words)
    assert outcome.err.count("\n") == 1 and not (tmp_path / "run").exists()


def test_bad_data_and_bad_yaml(train, tmp_path):
    train(data=tmp_path / "nowhere").refused("nowhere", "import")
    nodes, edges = toy_parts()
    nodes.y[:54] = -1
    train("--workers", 2, data=write_store(tmp_path / "empty", nodes, [edges]).path).refused(
        "no labelled node", "train"
    )
    for text, words in (("hiden: 8", ("hiden", "hidden")), ("a: [", ("YAML",)), ("- 1", ("setting: value",))):
        (tmp_path / "c.yaml").write_text(text)
        train("--config", tmp_path / "c.yaml").refused("c.yaml", *words)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu(train):
    train("--device", "cuda").refused("--device cpu")


def stop_at(monkeypatch, count, act):
    """Call `act` with the trainer before its step number `count`."""
    original, taken = Trainer.take_step, []

    def take_step(self, *arguments):
        taken.append(None)
        if len(taken) == count:
            act(self)
        return original(self, *arguments)

    monkeypatch.setattr(Trainer, "take_step", take_step)


def interrupt(trainer):
    raise KeyboardInterrupt


def test_a_loss_that_is_not_finite_ends_the_run_and_keeps_the_last_good_model(train, cli, toy, tmp_path, monkeypatch):
    stop_at(monkeypatch, 5, lambda trainer: trainer.model.head_hidden.weight.data.fill_(torch.nan))
    outcome = train("--epochs", 9)
    assert outcome.status == 1 and "stopped being finite in epoch 3" in outcome.err and "--lr" in outcome.err
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "run" / "model.safetensors").values())
    assert len(history(tmp_path / "run")) == 2
    cli("evaluate", tmp_path / "run", toy.path).ok()


@pytest.mark.parametrize("method", list(METHODS))
def test_ctrl_c_in_mid_epoch_then_resume(train, tmp_path, monkeypatch, method):
    monkeypatch.setattr("inl_scale.search.race.STEPS_BETWEEN_CHECKS", 1)
    flags = ("--method", method, "--epochs", 3, "--batch-size", 18, "--checkpoint-seconds", 0, "--environments", 2)
    train(*flags, out="calm").ok()
    stop_at(monkeypatch, 6, interrupt)
    assert train(*flags).status == 130
    assert last_checkpoint(tmp_path / "run").name == "step-000000005.safetensors"
    (tmp_path / "run" / "checkpoints" / ".step-000000006.safetensors.partial").write_bytes(b"half a checkpoint")
    train(*flags, "--resume").ok()
    assert_same_run(tmp_path / "run", tmp_path / "calm", tolerance=0)
    assert [line["loss"] for line in history(tmp_path / "run")] == [line["loss"] for line in history(tmp_path / "calm")]


def test_a_run_is_protected(train, cli, toy, tmp_path):
    train("--epochs", 2).ok()
    folder = tmp_path / "run"

    def files():
        return {file: file.read_bytes() for file in folder.rglob("*.*") if file.is_file()}

    before = files()
    train().refused("already holds a run", "--resume")
    train("--resume", "--lr", 0.5).refused("--lr 0.01, not 0.5")
    train("--resume", data=toy_store(tmp_path / "other", seed=1).path).refused("other data")
    with exclusive(folder / ".lock", ""):
        train("--resume").refused("in progress")
    train(out="other").refused("not a run")
    assert files() == before

    for file, command in (
        (last_checkpoint(folder), lambda: train("--resume")),
        (folder / "model.safetensors", lambda: cli("evaluate", folder, toy.path)),
    ):
        file.write_bytes(before[file][:-9])
        command().refused(file.name, "truncated")
        file.write_bytes(before[file].replace(b'format\\": 2', b'format\\": 7', 1))
        command().refused(file.name, "format 7", "upgrade")
    last_checkpoint(folder).unlink()
    train("--resume", "--epochs", 3).ok()  # from the checkpoint before, which also brings back the model
    cli("evaluate", folder, toy.path).ok()
    assert len(history(folder)) == 3


def test_a_full_disk_loses_nothing(train, tmp_path, monkeypatch):
    train("--epochs", 4, out="calm").ok()
    write = Path.write_bytes

    def fill_up(path, content):
        if "step-000000006" in path.name:
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        outcome = train("--epochs", 4)
    assert outcome.status == 1 and "step-000000006.safetensors: No space left" in outcome.err
    train("--epochs", 4, "--resume").ok()
    assert_same_run(tmp_path / "run", tmp_path / "calm", tolerance=0)


def test_storage_lets_a_run_resume_when_its_folder_is_gone(train, tmp_path):
    train("--epochs", 4, out="calm").ok()
    train("--epochs", 2, "--storage", tmp_path / "storage").ok()
    shutil.rmtree(tmp_path / "run")
    train("--epochs", 4, "--storage", tmp_path / "storage").refused("already holds", "--resume")
    train("--epochs", 4, "--storage", tmp_path / "storage", "--resume").ok()
    assert_same_run(tmp_path / "storage" / "run", tmp_path / "calm", tolerance=0)


@pytest.mark.parametrize("backbone", list(BACKBONES))
def test_bfloat16_follows_float32(train, tmp_path, backbone):
    for precision in ("full", "bfloat16"):
        train("--epochs", 2, "--dropout", 0, "--backbone", backbone, "--precision", precision, out=precision).ok()
    full, short = (history(tmp_path / name)[0]["loss"] for name in ("full", "bfloat16"))
    assert full != short == pytest.approx(full, rel=0.03)


def test_ablations_remove_their_mask(train, tmp_path):
    for flag, gone, kept in (("--no-edge-mask", "edge", "feature"), ("--no-feature-mask", "feature", "edge")):
        train("--epochs", 1, flag, out=gone).ok()
        parts = {name.split(".")[0] for name in load_file(tmp_path / gone / "model.safetensors")}
        assert f"{kept}_mask" in parts and f"{gone}_mask" not in parts


def test_training_leaves_the_callers_random_state_alone(toy, tmp_path):
    state = torch.get_rng_state()
    inl_scale.train(toy.path, tmp_path / "run", epochs=1, quiet=True)
    assert torch.equal(torch.get_rng_state(), state)


def test_help_loads_no_heavy_library_and_a_second_run_compiles_nothing(toy, tmp_path):
    script = "import sys, inl_scale.cli; inl_scale.cli.build_parser(); "
    script += "print({'torch', 'numba', 'numpy', 'ray'} & set(sys.modules))"
    assert run(sys.executable, "-c", script).strip() == "set()"
    inl_scale.train(toy.path, tmp_path / "first", epochs=1, quiet=True)
    output = run(
        *INL_SCALE[:1],
        "-X",
        "importtime",
        *INL_SCALE[1:],
        "train",
        toy.path,
        "--out",
        tmp_path / "second",
        "--epochs",
        1,
        NUMBA_DEBUG_CACHE=1,
    )
    assert "data loaded" in output and "data saved" not in output
    assert not {"ray", "ogb"} & {line.split("|")[-1].strip() for line in output.splitlines()}


def test_all_strengths_of_inl_plus_resume_and_can_be_given_more_epochs(train, tmp_path):
    store, flags = shifted_store(tmp_path / "store", 900).path, ("--method", "inl-plus", "--batch-size", 300)
    train(*flags, "--epochs", 4, data=store, out="calm").ok()
    train(*flags, "--epochs", 2, data=store).ok()
    train(*flags, "--epochs", 4, "--resume", data=store).ok()
    assert len(history(tmp_path / "run")[-1]["valid_by_strength"]) == 3
    assert_same_run(tmp_path / "run", tmp_path / "calm", tolerance=0)


def test_resume_keeps_the_settings_that_are_not_given_again(train, cli, toy, tmp_path):
    train("--epochs", 3, out="calm").ok()
    train("--epochs", 2).ok()
    cli("train", toy.path, "--out", tmp_path / "run", "--resume", "--epochs", 3).ok()
    assert_same_run(tmp_path / "run", tmp_path / "calm", tolerance=0)


def test_a_runs_config_does_not_carry_its_methods_parts_over_to_another(train, cli, toy, tmp_path):
    train("--epochs", 1).ok()
    config = ("--config", tmp_path / "run" / "config.yaml")
    train(*config, "--method", "erm", "--backbone", "gpr", out="other").ok()
    cli(
        "compare", toy.path, *config, "--methods", "vrex", "--trials", 1, "--seeds", 1, "--out", tmp_path / "study"
    ).ok()
    other, compared = (
        yaml.safe_load((tmp_path / run / "config.yaml").read_text())
        for run in ("other", "study/runs/vrex/trial-0-seed-0")
    )
    assert (other["objective"], other["environment_source"], other["layers"]) == ("mean-risk", "single", 10)
    assert (compared["objective"], compared["environment_source"]) == ("vrex", "known")

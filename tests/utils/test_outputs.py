"""No command replaces an input, or anything in a folder that it did not write."""

import shutil
from pathlib import Path

import pytest

import inl_scale
from inl_scale.graph import store_folder
from inl_scale.graph.store import Store
from inl_scale.utils.files import whole_file
from tests.graphs import toy_store
from tests.tables import separable, write_tables
from tests.test_compatibility import FIXTURES

QUICK = ("--method", "erm", "--epochs", 1)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def import_from(cli, tables, out):
    return cli("import", "tables", "--nodes", tables / "nodes.csv", "--edges", tables / "edges.csv", "--out", out)


@pytest.fixture
def tables(tmp_path):
    return write_tables(tmp_path / "tables", **separable(60))


@pytest.fixture
def run(tables, tmp_path):
    return inl_scale.train(tables, tmp_path / "run", method="erm", epochs=2, quiet=True).path


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("import", ["store.json"]),
        ("train", ["config.yaml", "schema.json"]),
        ("train", ["config.yaml"]),
        ("train", ["checkpoints/step-000000001.safetensors"]),
        ("train", [".lock"]),
        ("compare", ["study.json", "results.csv"]),
        ("explain", ["report.html"]),
        ("explain", ["features.csv"]),
    ],
)
def test_a_users_files_with_our_names_are_left_alone(cli, tables, run, tmp_path, command, names):
    out = tmp_path / "mine"
    for name in names:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text('{"format": 1, "features": "mine"}')
    before = contents(out)
    if command == "import":
        import_from(cli, tables, out).refused("mine")
    else:
        cli(command, *[run] * (command == "explain"), tables, "--out", out).refused("mine")
    assert contents(out) == before


@pytest.mark.parametrize("earlier", ["new", "format 1", "damaged"])
def test_importing_again_keeps_what_the_user_put_in_the_store(cli, tables, tmp_path, earlier):
    out = tmp_path / "store"
    if earlier == "format 1":
        shutil.copytree(FIXTURES / "format-1" / "store", out)
    else:
        toy_store(out, weighted=True)
    if earlier == "damaged":
        (out / "store.json").write_bytes(b"\0" * 9)
    inside = shutil.copytree(tables, out / "tables")
    (out / "notes.bin").write_text("mine")
    (tmp_path / "link").symlink_to(out)
    for _ in range(2):
        import_from(cli, inside, tmp_path / "link").ok()
    assert Store(out).num_nodes == 60 and (tmp_path / "link").is_symlink()
    assert {file.name for file in out.iterdir()} == {"store.json", "notes.bin", "tables", *Store(out).manifest.files}
    assert (inside / "nodes.csv").read_bytes() == (tables / "nodes.csv").read_bytes()
    (out / "weight.bin").write_text("mine")
    with pytest.raises(inl_scale.InputError, match="weight.bin"):
        toy_store(out, weighted=True)
    assert (out / "weight.bin").read_text() == "mine"


@pytest.mark.parametrize("moves", [0, 3])
def test_an_import_killed_while_it_moves_its_files_is_whole(tmp_path, monkeypatch, moves):
    toy_store(tmp_path / "store", weighted=True)
    expected = toy_store(tmp_path / "calm", seed=1).fingerprint
    replace, done = Path.replace, []

    def dying(source, target):
        if store_folder._INCOMING in source.parts and len(done) == moves:
            raise KeyboardInterrupt
        done.append(source)
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", dying)
        toy_store(tmp_path / "store", seed=1)
    assert Store(tmp_path / "store").fingerprint == expected
    toy_store(tmp_path / "store", seed=2)
    assert not (tmp_path / "store" / "weight.bin").exists()


def test_predictions_and_explanations_spare_the_tables(cli, tables, run, tmp_path):
    import_from(cli, tables, tmp_path / "store").ok()
    (tmp_path / "alias.csv").symlink_to(tables / "nodes.csv")
    before = contents(tables)
    for data in (tables, tmp_path / "store"):
        for out in (tables / "nodes.csv", tables / "edges.csv", tmp_path / "alias.csv"):
            cli("predict", run, data, "--out", out).refused("input")
        cli("predict", run, data, "--out", tmp_path / "p.csv", "--embeddings", tables / "nodes.csv").refused("input")
        cli("explain", run, data, "--out", tables).refused("edges.csv")
    cli("explain", run, tables, "--out", tables, "--parquet").refused("input table")
    assert contents(tables) == before
    moved = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name} moved"), symlinks=True)
    cli("predict", run, moved / "store", "--out", moved / "tables" / "nodes.csv").refused("input")


def test_a_format_1_stores_tables_are_known_by_their_contents(cli, tmp_path):
    old = shutil.copytree(FIXTURES / "format-1", tmp_path / "old")
    for name in ("nodes", "edges"):
        cli("predict", old / "run-inl", old / "store", "--out", old / "tables" / f"{name}.csv").refused("imported from")
    cli("predict", old / "run-inl", old / "store", "--out", old / "run-inl" / "predictions.csv").ok()


def test_a_named_file_and_our_own_output_are_replaced(cli, tables, run, tmp_path):
    (tmp_path / "p.csv").write_text("anything")
    cli("predict", run, tables, "--out", tmp_path / "p.csv").ok()
    assert (tmp_path / "p.csv").read_text().count("\n") == 61
    for flags in ((), (), ("--parquet",), ("--parquet",)):
        cli("explain", run, tables, "--out", tmp_path / "explained", *flags).ok()


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    with whole_file(tmp_path / "p.csv") as first:
        first.write_text("first")
        with whole_file(tmp_path / "p.csv") as second:
            second.write_text("second")
        assert (tmp_path / "p.csv").read_text() == "second"
    assert (tmp_path / "p.csv").read_text() == "first"


def test_a_run_keeps_the_users_checkpoints_and_boards(cli, tables, run):
    own = [run / "checkpoints" / "step-0-best.safetensors", run / "tensorboard" / "events.out.tfevents.1.laptop"]
    for file in own:
        shutil.copy(run / "model.safetensors", file)
    cli("train", tables, "--out", run, "--resume", "--epochs", 5, "--keep-checkpoints", 1).ok()
    assert all(file.exists() for file in own) and len(list((run / "checkpoints").iterdir())) == 2
    assert len(list((run / "tensorboard").iterdir())) == 2


def test_a_run_killed_after_its_first_file_starts_again(cli, tables, run, tmp_path):
    (tmp_path / "killed").mkdir()
    shutil.copy(run / "config.yaml", tmp_path / "killed")
    cli("train", tables, "--out", tmp_path / "killed", "--resume").ok()


def test_storage_spares_a_users_folder_of_the_runs_name(cli, tables, tmp_path):
    (tmp_path / "storage" / "run").mkdir(parents=True)
    (tmp_path / "storage" / "run" / "config.yaml").write_text("mine: 1")
    cli("train", tables, *QUICK, "--out", tmp_path / "run", "--storage", tmp_path / "storage").refused("--storage")
    assert (tmp_path / "storage" / "run" / "config.yaml").read_text() == "mine: 1"


def test_a_generator_spares_its_base(cli, tmp_path):
    base = toy_store(tmp_path / "base")
    cli("generate", "shift", "--base", base.path, "--out", base.path).refused("input")

import pytest
import torch

from inl_scale.graph.build import write_store
from tests.graphs import toy_parts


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

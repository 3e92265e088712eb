import pytest

import inl_scale
from tests.tables import separable, write_tables


def nodes(*labels):
    return "id,label,split\n" + "".join(f"{row},{label},train\n" for row, label in enumerate(labels))


@pytest.mark.parametrize("marker", ["-1", "unknown", "none"])
def test_a_marker_gets_a_notice_and_a_flag(load, marker):
    outcome = load(nodes("a", "b", marker), "0 1\n").ok()
    assert f"--unlabelled {marker}" in outcome.err and len(outcome.store.manifest.classes) == 3
    assert load(nodes("a", "b", marker), "0 1\n", "--unlabelled", marker).ok().store.labels.tolist() == [0, 1, -1]


def test_two_classes_need_no_notice_and_a_marker_may_have_decimals(load):
    for pair in (("-1", "1"), ("-", "+")):
        outcome = load(nodes(*pair), "0 1\n").ok()
        assert "unlabelled" not in outcome.err and set(outcome.store.manifest.classes) == set(pair)
    assert load(nodes("0.0", "1.0", "-1.0"), "0 1\n", "--unlabelled", -1).ok().store.manifest.classes == ["0", "1"]
    several = "id,label_a,label_b\n0,1,-1\n1,0,1\n"
    load(several, "0 1\n").refused("--unlabelled")
    assert -1 in load(several, "0 1\n", "--unlabelled", -1).ok().store.labels


def test_labels_joined_as_predict_joins_them(load):
    assert load(nodes("a; b", "a", "b", ""), "0 1\n").ok().store.labels.tolist() == [[1, 1], [1, 0], [0, 1], [-1, -1]]
    assert "counts as one class" in load(nodes("a|b", "a", "b"), "0 1\n").ok().err


def test_a_listed_label_of_test_nodes_alone_is_no_output(tmp_path):
    lists = [f'["{"ab"[row % 2]}"{", " + chr(34) + "new" + chr(34) if row > 50 else ""}]' for row in range(60)]
    tables = write_tables(tmp_path / "tables", **separable(60) | {"label": lists})
    assert inl_scale.train(tables, tmp_path / "run", epochs=1, quiet=True).model.classes == ["a", "b"]


def test_split_masks_give_the_split(load):
    table = "id,label,train_mask,val_mask,test_mask,x\n1,a,True,False,False,1\n2,b,1,0,0,2\n3,a,False,True,False,4\n"
    store = load(table, "1 2\n").ok().store
    assert [len(store.members(name)) for name in ("train", "valid")] == [2, 1] and store.manifest.features.names == [
        "x"
    ]
    load(table.replace("1,0,0", "1,1,0"), "1 2\n").refused("row 3", "several split masks")

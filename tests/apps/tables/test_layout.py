"""Headers, titles, comments and folders of parts."""

import pytest

from tests.tables import EDGES, NODES, contents, edges_at, features

NUMBERED = "id,label,split,x\n" + "".join(f"{node},{node % 2},train,{node}.5\n" for node in range(8))


def edge_count(outcome):
    return len(edges_at(outcome.ok().store, -1)) // 2


@pytest.mark.parametrize(
    "edges",
    [
        "https://example.org/graph\n# Nodes: 8\n1\t2\n2\t3\n",
        "% sym unweighted\n% 2 8 8\n1 2\n2 3\n",
        "#a,b\n1,2\n2,3\n",
    ],
)
def test_lines_above_an_edge_list(load, edges):
    assert edge_count(load(NUMBERED, edges)) == 2


@pytest.mark.parametrize("delimiter", [",", " "])
def test_an_id_may_begin_like_a_comment(load, delimiter):
    outcome = load("id,label\n#x,a\n%y,b\nu,a\n", "#x,u\n#from,to\n%y,u\n#x,%y\n".replace(",", delimiter))
    assert edge_count(outcome) == 3 and "1 comment lines" in outcome.out


def test_a_column_may_be_given_by_number_under_a_header(load):
    clean = contents(load(NUMBERED, "1 2\n"))
    load(NUMBERED.removeprefix("id"), "1 2\n").refused("--id 1")
    assert contents(load(NUMBERED.removeprefix("id"), "1 2\n", "--id", 1)) == clean
    assert load("node,kind\n1,a\n2,b\n", "1 2\n", "--id", 1, "--label", 2).ok().store.manifest.classes == ["a", "b"]
    assert "row 1 (node, kind) was taken as data" in load("node,kind\nu,a\nv,b\n", "u v\n", "--id", 1).ok().err


def test_the_header_of_unnamed_pandas_columns(load):
    assert "--source 0 --target 1" in load(NUMBERED, "0,1\n2,3\n").ok().err
    assert edges_at(load(NUMBERED, "0,1\n2,3\n", "--source", 0, "--target", 1).ok().store, 0) == {(2, 3), (3, 2)}


def test_quotes_and_spaces_as_r_writes_them(load):
    store = load('"id" "label" "x"\n1 "a b" 1.5\n2 "c" 2.5\n', '"source" "target"\n1 2\n').ok().store
    assert store.manifest.classes == ["a b", "c"] and features(store) == {"x": [1.5, 2.5]}


def test_a_last_cell_of_several_lines_is_no_open_quote(load):
    load('id,label,note\n1,a,x\n2,b,"one\ntwo, three\nfour"\n', "1 2\n").ok()


def test_text_parts_with_folder_values_empty_parts_and_a_header_of_its_own(load, tmp_path):
    clean = contents(load(NUMBERED, "1 2\n"))
    header, *rows = NUMBERED.replace(",train", "").replace(",split", "").splitlines(keepends=True)
    parts = tmp_path / "parts" / "split=train"
    parts.mkdir(parents=True)
    for name, text in (
        ("a.csv", ""),
        ("b.csv", "".join(rows[:3])),
        ("c.csv", "".join(rows[3:])),
        ("header.csv", header),
    ):
        (parts / name).write_text(text)
    assert contents(load(None, "1 2\n", names=("parts", "edges.csv"))) == clean
    (parts / "d.csv").write_text("id,other\n9,1\n")
    load(None, "1 2\n", names=("parts", "edges.csv")).refused("different columns")


def test_a_flag_given_twice(load, tmp_path):
    load(NODES, EDGES, "--nodes", tmp_path / "more.csv").refused("--nodes", "twice")
    assert "log degree" in features(load(NODES, EDGES, "--ignore", "amount", "--ignore", "city").ok().store)

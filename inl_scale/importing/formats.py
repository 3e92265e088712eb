"""Formats that we do not read, each refused by name with one line that converts it."""

from __future__ import annotations

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from inl_scale.errors import InputError

_FROM_NETWORKX = (
    "import networkx as nx, pandas as pd; g = nx.{reader}(FILE); "
    "nx.to_pandas_edgelist(g).to_csv('converted-edges.csv', index=False); "
    "pd.DataFrame([{{**data, 'id': node}} for node, data in g.nodes(data=True)])"
    ".to_csv('converted-nodes.csv', index=False)"
)
_FROM_PANDAS = "import pandas as pd; pd.{reader}.to_parquet('converted.parquet')"
_FROM_MATRIX = (
    "import pandas as pd, numpy as np, scipy.io, scipy.sparse as sp; m = sp.coo_matrix({matrix}); "
    "pd.DataFrame({{'source': m.row + {first}, 'target': m.col + {first}, 'weight': m.data}})"
    ".to_csv('converted-edges.csv', index=False)"
)
_FROM_DATABASE = "import {module}; " + _FROM_PANDAS.format(
    reader="read_sql('select * from nodes', {module}.connect(FILE))"
)
_CELLS = "pd.read_csv(FILE, sep=None, engine='python', {options})"


class Format(NamedTuple):
    name: str
    converter: str  # Python, in which FILE stands for the path
    signature: bytes = b"(?!)"  # a regular expression for the first bytes
    suffixes: tuple[str, ...] = ()

    def refusal(self, path: Path) -> InputError:
        unless = " outside a YAML file of linked tables" * self.name.endswith(("database", "spreadsheet"))
        return InputError(
            f"{path} is {self.name}, which inl-scale does not read{unless}. "
            f"Convert it: {python_line(self.converter, path)}"
        )


def python_line(code: str, path: Path) -> str:
    """A shell command that runs `code` on a file."""
    return f'python -c "import sys; {code.replace("FILE", "sys.argv[1]")}" {shlex.quote(str(path))}'


# Their folders of Parquet files also hold the rows that were deleted.
DELTA_LAKE = Format(
    "a Delta Lake table", "import deltalake; deltalake.DeltaTable(FILE).to_pandas().to_parquet('converted.parquet')"
)
ICEBERG = Format(
    "an Iceberg table",
    "import duckdb; duckdb.sql('from iceberg_scan(?)', params=[FILE]).to_parquet('converted.parquet')",
)
NETWORKX_LIST = Format("a NetworkX edge list with dictionaries", _FROM_NETWORKX.format(reader="read_edgelist"))
ADJACENCY_MATRIX = Format(
    "an adjacency matrix", _FROM_MATRIX.format(matrix=_CELLS.format(options="header=None") + ".values", first=0)
)
LABELLED_MATRIX = Format(
    "an adjacency matrix with named rows and columns",
    f"import pandas as pd; m = {_CELLS.format(options='index_col=0')}.stack(); "
    "m[m > 0].rename_axis(['source', 'target']).rename('weight').to_csv('converted-edges.csv')",
)
EDGE_INDEX = Format(
    "a 2 x E edge_index",
    f"import pandas as pd; {_CELLS.format(options='header=None')}.tail(2).T"
    ".to_csv('converted-edges.csv', header=['source', 'target'], index=False)",
)
_BY_CONTENTS = [
    Format("a spreadsheet", _FROM_PANDAS.format(reader="read_excel(FILE)"), suffixes=(".xlsx", ".xls", ".ods")),
    Format("a SQLite database", _FROM_DATABASE.format(module="sqlite3"), b"SQLite format 3\0"),
    Format("a DuckDB database", _FROM_DATABASE.format(module="duckdb"), b".{8}DUCK"),
    Format("a SciPy sparse matrix", _FROM_MATRIX.format(matrix="sp.load_npz(FILE)", first=0), suffixes=(".npz",)),
    Format("a NumPy array", "import numpy as np; np.savetxt('converted.csv', np.load(FILE), '%s', ',')", b"\x93NUMPY"),
    Format("a zip archive", "import zipfile; zipfile.ZipFile(FILE).extractall('converted')", b"PK\x03\x04"),
    Format("a Matrix Market file", _FROM_MATRIX.format(matrix="scipy.io.mmread(FILE)", first=1), b"%%MatrixMarket"),
    Format("a GraphML file", _FROM_NETWORKX.format(reader="read_graphml"), rb"\W*(\?xml.*)?graphml", (".graphml",)),
    Format("a GEXF file", _FROM_NETWORKX.format(reader="read_gexf"), rb"\W*(\?xml.*)?gexf", (".gexf",)),
    Format("a GML file", _FROM_NETWORKX.format(reader="read_gml"), rb"\s*graph\s*\[", (".gml",)),
    Format("a Pajek file", _FROM_NETWORKX.format(reader="read_pajek"), rb"(?i)\*(vertices|network)\b"),
    Format("JSON Lines", _FROM_PANDAS.format(reader="read_json(FILE, lines=True)"), suffixes=(".jsonl", ".ndjson")),
    Format("JSON", _FROM_PANDAS.format(reader="read_json(FILE)"), rb'\s*\[?\s*\{\s*"[^"]*"\s*:', (".json",)),
    Format("an ORC file", _FROM_PANDAS.format(reader="read_orc(FILE)"), suffixes=(".orc",)),
    Format("a pickle", _FROM_PANDAS.format(reader="read_pickle(FILE)"), b"\x80[\x02-\x05]"),
    Format(
        "gzipped, under a name that does not end in .gz",
        "import shutil; shutil.copy(FILE, 'converted.csv.gz')",
        b"\x1f\x8b",
    ),
]


def refuse_unread_file(file: Path, head: bytes) -> None:
    """`head` is the start of the file, once decompressed."""
    for known in _BY_CONTENTS:
        if file.suffix.lower() in known.suffixes or re.match(known.signature, head, re.DOTALL):
            raise known.refusal(file)


def refuse_unread_folder(folder: Path) -> None:
    if (folder / "_delta_log").is_dir():
        raise DELTA_LAKE.refusal(folder)
    if any(folder.glob("metadata/*.metadata.json")):
        raise ICEBERG.refusal(folder)


def vector_converter(path: Path, column: str, delimiter: str | None) -> str:
    """The line that rewrites a column of vectors, however spelt, as Parquet lists."""
    reader = "read_parquet(FILE)" if delimiter is None else _CELLS.format(options="dtype=str")[3:]
    numbers = "'[-+]?[0-9]*[.]?[0-9]+(?:[eE][-+]?[0-9]+)?'"
    code = (
        f"import pandas as pd; t = pd.{reader}; c = sys.argv[2]; "
        f"t[c] = t[c].str.findall({numbers}).map(lambda v: list(map(float, v)), 'ignore'); "
        "t.to_parquet('converted.parquet')"
    )
    return f"{python_line(code, path)} {shlex.quote(column)}"

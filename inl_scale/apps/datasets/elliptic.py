"""Elliptic (Weber et al.): illicit Bitcoin transactions, tested on later time steps."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from inl_scale.apps.datasets.catalog import Origin
from inl_scale.apps.datasets.download import Files, find, reading
from inl_scale.apps.tables.matrix import checked_matrix
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import Nodes, write_store
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.splits import Splits
from inl_scale.graph.store import Store

URL = "https://data.pyg.org/datasets/elliptic"
STEPS = {TRAIN: (7, 11), VALID: (12, 16)} | {f"{t}-{min(t + 3, 49)}": (t, t + 3) for t in range(17, 50, 4)}


def elliptic(options: Origin, out: Path) -> Store:
    files = Files("elliptic", URL, options)

    def get(name: str) -> Path:
        return find(files.unpacked(f"elliptic_txs_{name}.csv.zip"), f"elliptic_txs_{name}.csv")

    with reading(get("features")) as path:
        table = pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(autogenerate_column_names=True))
        ids = table.column(0).combine_chunks()
        step = table.column(1).to_numpy()
        x = np.stack([column.cast(pa.float64()).to_numpy().astype(np.float32) for column in table.columns[2:]], axis=1)
        x, features = checked_matrix(x, str(path), standardise=True)

    def rows_of(column: pa.ChunkedArray) -> np.ndarray:
        rows = pc.index_in(column, ids)
        if rows.null_count:
            raise LookupError(f"transaction {column.filter(rows.is_null())[0]} has no features")
        return rows.to_numpy()

    with reading(get("classes")) as path:
        table = pyarrow.csv.read_csv(path)
        y = np.full(len(ids), -1)
        y[rows_of(table["txId"])] = pc.index_in(table["class"].cast(pa.string()), pa.array(["1", "2"])).fill_null(-1)
    with reading(get("edgelist")) as path:
        table = pyarrow.csv.read_csv(path)
        edges = Edges(rows_of(table["txId1"]), rows_of(table["txId2"]))
    splits = Splits.of({name: (first <= step) & (step <= last) for name, (first, last) in STEPS.items()}, len(ids))
    splits.context_tier = np.full(len(ids), splits.tier_count - 1)  # steps 1 to 6 are in no split
    steps, domain = np.unique(step, return_inverse=True)
    nodes = Nodes(
        ids=ids,
        splits=splits,
        x=x,
        features=features,
        y=y,
        classes=["illicit", "licit"],
        domain=domain,
        domains=list(map(str, steps)),
    )
    return write_store(out, nodes, [edges], metric="f1", positive="illicit")

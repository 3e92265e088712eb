"""Small tables, and ways to see what an import made of them."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import scipy.sparse as sp

NODES = """id,label,split,amount,city
007,fraud,train,1.5,Zürich
b,ok,train,-2.25,Oslo
c,ok,train,,Zürich
d,fraud,valid,1200.5,Oslo
e,ok,valid,0,NA
f,,,3,Oslo
g,ok,2025,4,Bern
"""
EDGES = "source,target,weight\n007,b,0.5\nb,c,2\nc,d,1\nd,e,1.25\nf,g,1\nb,007,0.25\nc,c,1\n"


def contents(outcome):
    manifest = outcome.ok().store.manifest
    return manifest.model_dump(exclude={"origin", "report", "checksum", "fingerprint"})


def features(store, tier=0):
    x = store.features.rows(np.argsort(store.table_rows), tier)
    values = (x.toarray() if sp.issparse(x) else x) + store.manifest.features.offsets()
    return dict(zip(store.manifest.features.names, values.T.tolist()))


def edges_at(store, tier):
    ids = store.ids.to_pylist()
    rows = (
        (node, store.adjacency.indices[store.adjacency.indptr[node] :][:count])
        for node, count in enumerate(store.adjacency.degree[tier])
    )
    return {(ids[source], ids[node]) for node, sources in rows for source in sources}


def write_tables(folder, edges=None, **columns):
    """A folder that a command takes as DATA. The first 60% train and the next 20% validate, unless `split` is given."""
    count = len(next(iter(columns.values())))
    place = np.arange(count) / count
    split = np.where(place < 0.6, "train", np.where(place < 0.8, "valid", "test"))
    columns = {"id": [f"n{index}" for index in range(count)], "split": split} | columns
    if edges is None:
        edges = {"source": columns["id"], "target": np.roll(columns["id"], 2)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in (("nodes", columns), ("edges", edges)):
        arrays = {key: pa.array(value, from_pandas=True) for key, value in table.items() if value is not None}
        pyarrow.csv.write_csv(pa.table(arrays), folder / f"{name}.csv")
    return folder


def separable(count=300, seed=0):
    """Labels that alternate, and a column that tells them apart well. `write_tables` joins nodes of one label."""
    label = np.arange(count) % 2
    return {"label": label, "signal": (np.random.default_rng(seed).normal(size=count) + 2 * label).round(3)}


def read_table(path):
    return pyarrow.parquet.read_table(path).to_pydict()

"""Importing a large edge table, against what PyArrow takes just to read it, on the same threads."""

import shutil
import time

import numpy as np
import pyarrow as pa
import pyarrow.csv

import inl_scale
from benchmarks.common import WORK, markdown
from benchmarks.processes import in_new_process

EDGES_A_NODE = 300  # as in OGB-Proteins


def write_tables(folder, edges, text_ids):
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    count = edges // EDGES_A_NODE
    ids = pa.array([f"user-{each}" for each in range(count)] if text_ids else np.arange(count))
    nodes = {
        "id": ids,
        "label": random.integers(2, size=count),
        "split": random.choice(["train", "valid", "test"], count),
    }
    pyarrow.csv.write_csv(
        pa.table(nodes | {f"x{index}": random.random(count) for index in range(8)}), folder / "nodes.csv"
    )
    with pyarrow.csv.CSVWriter(folder / "edges.csv", pa.schema({"source": ids.type, "target": ids.type})) as writer:
        for _ in range(20):
            writer.write_table(
                pa.table({end: ids.take(random.integers(count, size=edges // 20)) for end in ("source", "target")})
            )


def read(folder):
    seconds = []
    for _ in range(2):  # the second has the file in the page cache, as the import will
        started = time.perf_counter()
        pyarrow.csv.read_csv(folder / "edges.csv")
        seconds.append(time.perf_counter() - started)
    return {"seconds": min(seconds)}


def load(folder):
    for each in (folder / "small", folder):  # the first loads the libraries and the kernels
        started = time.perf_counter()
        inl_scale.import_graph("tables", each / "store", nodes=each / "nodes.csv", edges=each / "edges.csv")
    return {"seconds": time.perf_counter() - started}


def measure(sizes=(4_000_000, 40_000_000)):
    results = []
    folder = WORK / "tables"
    for text_ids in (False, True):
        for edges in sizes:
            write_tables(folder / "small", 30_000, text_ids)
            write_tables(folder, edges, text_ids)
            peer = in_new_process(read, folder)["seconds"]
            results.append({"edges": edges, "text_ids": text_ids, "pyarrow": peer, **in_new_process(load, folder)})
            shutil.rmtree(folder)
    return results


def table(results):
    rows = [("Edge rows", "Ids", "Import, s", "Over PyArrow's read", "Seconds a million rows", "Peak resident, GiB")]
    for each in results:
        seconds = each["seconds"]
        ids = "text" if each["text_ids"] else "integers"
        rows.append(
            (
                f"{each['edges']:,}",
                ids,
                f"{seconds:.1f}",
                f"{seconds / each['pyarrow']:.1f}",
                f"{seconds / each['edges'] * 1e6:.2f}",
                f"{each['resident_gib']:.2f}",
            )
        )
    return markdown(rows)


if __name__ == "__main__":
    print(table(measure()))

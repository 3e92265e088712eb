"""Twitch (Rozemberczki et al.): does a streamer use mature language? Trained on German, tested on five others."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import scipy.sparse as sp

from inl_scale.apps.datasets.catalog import Origin
from inl_scale.apps.datasets.download import Files, reading
from inl_scale.apps.datasets.graphs import Graph, as_domains, checked_edges
from inl_scale.graph.build import write_store
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.store import Store

URL = "https://github.com/CUAI/Non-Homophily-Benchmarks/raw/HEAD/data/twitch"
LANGUAGES = ("DE", "ENGB", "ES", "FR", "PTBR", "RU", "TW")
VOCABULARY = 3170  # fixed, since some languages never use the last word


def _columns(path: Path, types: dict[str, pa.DataType]) -> list[np.ndarray]:
    options = pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[])
    return [column.to_numpy() for column in pyarrow.csv.read_csv(path, convert_options=options).columns]


def _language(files: Files, language: str) -> Graph:
    def get(name: str) -> Path:
        return files.get(f"{language}/musae_{language}_{name}")

    with reading(get("target.csv")) as path:
        ids, mature = _columns(path, {"new_id": pa.int64(), "mature": pa.bool_()})
        y = np.full(ids.max() + 1, -1)
        y[ids] = mature
    with reading(get("features.json")) as path:
        pairs = np.array([(int(node), word) for node, words in json.loads(path.read_bytes()).items() for word in words])
        x = sp.csr_matrix((np.ones(len(pairs), bool), tuple(pairs.T)), (len(y), VOCABULARY))
    with reading(get("edges.csv")) as path:
        edges = np.stack(_columns(path, {"from": pa.int64(), "to": pa.int64()}))
    return Graph(x.astype(np.float32), y, checked_edges(edges, len(y), path))


def twitch(options: Origin, out: Path) -> Store:
    files = Files("twitch", URL, options)
    graphs = {language: _language(files, language) for language in LANGUAGES}
    return write_store(out, *as_domains(graphs, {"DE": TRAIN, "ENGB": VALID}, ["False", "True"]), metric="roc-auc")

"""A graph with the shape of OGB-Papers100M, for speed and scale and not for claims about accuracy.

Papers are numbered by date, and each cites 15 earlier ones, mostly of its own topic. Its features are its topic's
prototype, which turns a little each year, plus noise. Features and edges are made a chunk at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from inl_scale.apps.datasets.catalog import PapersLikeOptions
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import Nodes, write_store
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.splits import Splits
from inl_scale.graph.store import Store
from inl_scale.ops.kernels import compiled, mix
from inl_scale.ops.keys import key_of, stream

CITATIONS = 15
FEATURES = 128
TOPICS = 16
LABELLED_SHARE = 0.01
YEARS = range(2000, 2020)
TIER_OF_YEAR = np.array([0] * 16 + [1] * 2 + [2] * 2, np.int8)
OWN_TOPIC = 0.6  # the chance that a citation keeps to it
CLASSICS = 50  # one paper in this many draws a tenth of the citations
_NOISE_ROWS = 1 << 12
_FIRST_PAPERS = 1000  # they cite each other, since few came before them
_PAPERS_AT_ONCE = 1 << 18


@compiled
def _cited(first: int, last: int, key: int) -> np.ndarray:
    cited = np.empty((last - first, CITATIONS), np.int32)
    for paper in range(first, last):
        earlier_rounds = max(paper, _FIRST_PAPERS) // TOPICS
        for turn in range(CITATIONS):
            bits = mix(np.uint64(key ^ (paper * CITATIONS + turn)))
            round_ = np.int64(bits >> np.uint64(33)) * earlier_rounds >> 31
            dice = np.int64(bits & np.uint64(0xFFFFFF))
            if (dice >> 12) % 10 == 0:
                round_ -= round_ % CLASSICS
            topic = paper % TOPICS if dice & 255 < 256 * OWN_TOPIC else (dice >> 8) % TOPICS
            cited[paper - first, turn] = round_ * TOPICS + topic
    return cited.ravel()


@compiled
def _features(papers: np.ndarray, year: np.ndarray, prototypes: np.ndarray, noise: np.ndarray, key: int) -> np.ndarray:
    """A paper's noise is the sum of three rows of a table: drawing each value would take far longer than writing it."""
    x = np.empty((len(papers), FEATURES), np.float32)
    for row, paper in enumerate(papers):
        bits = np.int64(mix(np.uint64(key ^ paper)) >> np.uint64(1))
        one = noise[0, bits % _NOISE_ROWS]
        two = noise[1, (bits >> 16) % _NOISE_ROWS]
        three = noise[2, (bits >> 32) % _NOISE_ROWS]
        prototype = prototypes[year[row], paper % TOPICS]
        for column in range(FEATURES):
            x[row, column] = prototype[column] + one[column] + two[column] + three[column]
    return x


class _Features:
    """A matrix whose rows are made when they are read."""

    dtype = np.dtype(np.float16)

    def __init__(self, year: np.ndarray, seed: int) -> None:
        random = stream(seed, "features")
        self.shape = (len(year), FEATURES)
        self.year = year
        self.key = key_of(seed, "noise")
        first, last = 0.2 * random.normal(size=(2, TOPICS, FEATURES))
        angles = np.linspace(0, np.pi / 2, len(YEARS))[:, None, None]
        self.prototypes = (np.cos(angles) * first + np.sin(angles) * last).astype(np.float32)
        self.noise = random.normal(0, 3**-0.5, (3, _NOISE_ROWS, FEATURES)).astype(np.float32)

    def __getitem__(self, papers: np.ndarray) -> np.ndarray:
        import torch  # it converts to float16 many times faster than NumPy

        x = _features(papers, self.year[papers], self.prototypes, self.noise, self.key)
        return torch.from_numpy(x).half().numpy()


def _citations(count: int, seed: int) -> Iterator[Edges]:
    for first in range(0, count, _PAPERS_AT_ONCE):
        last = min(first + _PAPERS_AT_ONCE, count)
        citing = np.repeat(np.arange(first, last, dtype=np.int32), CITATIONS)
        yield Edges(citing, _cited(first, last, key_of(seed, "citations")))


def papers_like(options: PapersLikeOptions, out: Path) -> Store:
    count = options.nodes
    year = (np.arange(count) * len(YEARS) // count).astype(np.int8)
    tier = TIER_OF_YEAR[year]
    labelled = stream(options.seed, "labelled").choice(count, round(LABELLED_SHARE * count), replace=False)
    y = np.full(count, -1, np.int8)
    y[labelled] = labelled % TOPICS
    members = {name: labelled[tier[labelled] == own] for own, name in enumerate((TRAIN, VALID, "test"))}
    splits = Splits.of(members, count)
    splits.context_tier = tier
    nodes = Nodes(
        ids=np.arange(count, dtype=np.int32),
        splits=splits,
        x=_Features(year, options.seed),
        y=y,
        classes=[f"topic_{index}" for index in range(TOPICS)],
        domain=year,
        domains=list(map(str, YEARS)),
    )
    return write_store(out, nodes, _citations(count, options.seed))

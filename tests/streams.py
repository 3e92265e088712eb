"""Small streams of events, and their descriptions as linked tables in memory."""

import numpy as np
import pandas as pd

QUICK = {"quiet": True, "epochs": 2, "hidden": 8, "fanout": (4, 2), "batch_size": 256}


def stream(count=900, nodes=40, seed=0):
    """Most events join near numbers, several share each instant, and new nodes keep arriving."""
    random = np.random.default_rng(seed)
    source = random.integers(nodes * np.linspace(0.5, 1, count).clip(max=1) + 1)
    target = np.where(
        random.random(count) < 0.8, source + random.integers(1, 3, count), random.integers(nodes, size=count)
    )
    events = pd.DataFrame({"source": source, "target": target, "time": np.arange(count) // 3})
    events["amount"] = random.normal(size=count).round(3)
    events["label"] = (abs(source - target) > 2).astype(int)
    events["split"] = np.repeat(["train", "valid", "test"], [count - 2 * (count // 6), count // 6, count // 6])
    return events


def described(events, task=None, timed=True, **keys):
    time = {"time": "time"} if timed else {}
    links = {"source": "people", "target": "people"}
    table = {"file": events, "links": links, "ignore": ["split", "label"] + ["time"] * (not timed)} | time
    rows = {"file": events if task is None else task, "table": ["people", "people"], "id": ["source", "target"]}
    return {"tables": {"people": {"id": "person"}, "events": table}, "task": rows | time | (keys or {"links": True})}

"""Prints the test scores of finished runs side by side: python examples/demo_scores.py RUN..."""

import json
import sys
from pathlib import Path

for run in map(Path, sys.argv[1:]):
    result = json.loads((run / "result.json").read_text())
    print(f"{run.name:<10} test {result['metric']} {result['scores']['test']:.4f}")

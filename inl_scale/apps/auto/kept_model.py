"""The model in the folder of an `auto` run. A later start may better it, and never makes it worse."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from inl_scale.apps.auto.blend import Blend
from inl_scale.apps.commands.run_folder import RESULT_FILE
from inl_scale.config.tasks import merit
from inl_scale.inference.saved import MODEL_FILE, SavedModel
from inl_scale.utils.files import read_json, write_whole


def finished_result(run: Path) -> dict[str, Any] | None:
    is_finished = (run / RESULT_FILE).exists() and (run / MODEL_FILE).exists()
    return read_json(run / RESULT_FILE, "copy it again, or delete it and pass --resume") if is_finished else None


class KeptModel:
    def __init__(self, run: Path) -> None:
        self.run = run
        self.result = finished_result(run)
        # Those that an unfinished start chose. Until they are judged again, a new choice knows less.
        self.awaited = {path.parent.name for path in run.glob(f"candidates/*/{RESULT_FILE}")}
        if self.result is None and (run / MODEL_FILE).exists():
            earlier = SavedModel.load(run).model
            self.awaited |= {member.name for member in earlier.members} if isinstance(earlier, Blend) else set()

    def offer_interim(self, saved: SavedModel, judged: set[str]) -> None:
        if self.result is None and judged >= self.awaited:
            write_whole(self.run / MODEL_FILE, saved.to_bytes())

    def offer_final(self, saved: SavedModel, result: dict[str, Any]) -> dict[str, Any]:
        """Returns the result of whichever model is kept."""
        if self.result and not _is_better(result, self.result):
            return self.result
        write_whole(self.run / MODEL_FILE, saved.to_bytes())
        write_whole(self.run / RESULT_FILE, json.dumps(result, indent=1) + "\n")
        return result


def _is_better(result: dict[str, Any], earlier: dict[str, Any]) -> bool:
    """A search that left out less, and whose candidates are each at least as good as they were."""
    metric = result["metric"]
    scores = {line["name"]: merit(line["valid"], metric) for line in result["candidates"]}
    lost_ground = any(
        line["name"] not in scores or (scores[line["name"]] < merit(line["valid"], metric) - 1e-6)
        for line in earlier["candidates"]
    )
    return not lost_ground and _progress(result) > _progress(earlier)


def _progress(result: dict[str, Any]) -> tuple[int, int]:
    return len(result["candidates"]), -len(result["left_out"])

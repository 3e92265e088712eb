"""Records of earlier formats, upgraded as their files are opened."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field, fields
from typing import Any

from inl_scale.utils.registry import MODULE

Record = dict[str, Any]

FORMAT = 5  # of the stores, checkpoints and models that this release writes
_BUILT_IN = "built-in:"  # formats 3 and 4 put it before a name that a user's entry might hide
RETIRED_CANDIDATES = dict.fromkeys(("residual", "residual+labels", "inl-plus", "smoothed", "edge-gated"), "network")
_MASKS = ("edge_mask", "feature_mask", "projected_directions", "similarity_widths")
_FIRST_BACKBONES = ("gcn", "sage", "gat", "gcnii", "gpr")
_FIRST_MANIFEST = (
    "format tier_sizes splits features classes multilabel domains directed metric positive dropped origin arrays files"
)
_FIRST_ORIGIN = ("options", "kinds", "edge_features", "weighted", "ids")


def _since(format: int) -> Any:
    return field(default=True, metadata={"since": format})


@dataclass(frozen=True)
class ReadingRules:
    """How tables become a store. A model's later tables are read by the rules of the format that it was trained in."""

    format: int = FORMAT
    knows_missing_words: bool = _since(2)  # such as NA among categories, splits and labels
    offsets_numbers: bool = _since(2)  # so that large ones keep their precision in float32
    reads_split_masks: bool = _since(2)
    records_sources: bool = _since(2)
    unifies_spellings: bool = _since(3)  # of spaces in categories, and of yes and no in labels
    reads_compact_times: bool = _since(3)  # 20240131 in a column of times
    records_day_order: bool = _since(3)
    goes_by_ids: bool = _since(3)  # and not by rows: in node numbers, invented splits and the folds of labels
    keeps_edge_attr: bool = _since(3)
    ages_from_end_of_day: bool = _since(3)
    records_task_time: bool = _since(3)
    ages_inherited_times: bool = _since(4)

    @classmethod
    def of(cls, format: int) -> ReadingRules:
        return cls(format, **{rule.name: format >= rule.metadata["since"] for rule in fields(cls) if rule.metadata})


def upgraded_features(value: Any) -> Any:
    """Format 1 has a record for each feature."""
    if not isinstance(value, list):
        return value
    groups: list[Record] = []
    for feature in value:
        if not groups or (groups[-1]["kind"], groups[-1]["column"]) != (feature["kind"], feature["column"]):
            groups.append({"kind": feature["kind"], "column": feature["column"], "names": []})
        groups[-1]["names"].append(feature["name"])
    return {"groups": groups}


def upgraded_schema(record: Any) -> Any:
    """Format 1's is flat, and switches nothing off."""
    if not isinstance(record.get("task"), str):
        return record
    return record | {
        "inputs": list(range(len(record["features"]))),
        "scaling": record,
        "task": record | {"kind": record["task"]},
        "weighted": record["origin"].get("weighted", record["weight_scale"] != 1),
    }


def _plain_name(value: Any) -> Any:
    if value == _BUILT_IN + "module":
        return MODULE
    return value.removeprefix(_BUILT_IN) if isinstance(value, str) else value


def upgraded_record(record: Record, tensors: Record, format: int) -> Record:
    """Upgrade the record of a model or a checkpoint, taking from `tensors` whatever now belongs in it."""
    if format >= 5:
        return record
    if "gated" in record:
        record["others"] = record.pop("gated")
    architectures = [each.get("architecture") for each in (record, *record.get("members", ()))]
    architectures += [record.get("inherited"), *(each for _, each in record.get("others", ()))]
    for each in filter(None, architectures):
        name = each["backbone"]
        each["is_registered"] = not name.startswith(_BUILT_IN) and (format >= 3 or name not in _FIRST_BACKBONES)
        each["backbone"] = _plain_name(name)
        each["is_robust"] = each["feature_mask"] == "fixed" or each["edge_mask"] in ("signed", "similarity")
    rankers = {
        name: {"features": features, "text": tensors.pop(f"ranker.{name}").numpy().tobytes().decode()}
        for name, features in record.get("rankers", {}).items()
    }
    return record | {"attachments": {"profile": record.get("profile"), "rankers": rankers}}


def upgraded_checkpoint(tensors: Record, record: Record) -> tuple[Record, Record]:
    """Upgrade a checkpoint. Before format 5 it could hold several candidates, of which the leader goes on."""
    if record["format"] >= 5:
        return tensors, record
    position = record["position"]
    findings = record["findings"]
    leader = position["history"][-1].get("strength", "none") if position["history"] else "none"
    own = {name.removeprefix(f"{leader}."): each for name, each in tensors.items() if name.startswith(f"{leader}.")}
    masks = dict(record["others"]).get(leader) or record.get("inherited") or {}
    masks = {name: masks[name] for name in _MASKS if masks.get(name)}
    if record["settings"]["method"] == "inl-plus":
        masks = {"edge_mask": None, "feature_mask": None} | masks
    if findings.get("on") and "model.edge_mask.network.likeness.reader" in own:
        masks["edge_mask"] = "signed"
    is_robust = leader != "none" or bool(findings.get("on"))
    name = "robust" if is_robust else "ordinary"
    upgraded = {f"{name}.{key}": each for key, each in own.items()}
    upgraded[f"best_model_file.{name}"] = tensors[f"best_model_file.{leader}"]
    if findings.get("on"):
        upgraded["proposal.table"] = own["source.table"].clone()
    if "valid_weight" in tensors:
        upgraded["proposal.valid_weight"] = tensors["valid_weight"]
    found = {"label_priors": {"groups": 0}} if is_robust and findings.get("uneven_shares") else {}
    losses = {name: position["losses"][leader]} if leader in position.get("losses", {}) else {}
    return upgraded, record | {
        "position": position | {"losses": losses},
        "bests": {name: {key: record["bests"][leader][key] for key in ("score", "epoch")}},
        "masks": {name: masks | {"is_robust": is_robust}},
        "findings": found if is_robust or "valid_weight" in tensors else None,
    }


def format_of_settings(settings: Record) -> int | None:
    """Return the format of a run's settings. Up to format 3 they have no number, but one telling setting."""
    return settings.get("format", 3 if "standardize_domains" in settings else None)


def upgraded_settings(settings: Record) -> Record:
    """Drop the settings that no longer exist. A run from before the corrections goes on without them."""
    gone = ("format", "standardize_domains", "unbiased_penalty")
    kept = {
        name: value for name, value in settings.items() if name not in gone and (name, value) != ("penalty_every", None)
    }
    kept |= {
        name: _plain_name(kept[name])
        for name in ("method", "backbone", "objective", "environment_source")
        if name in kept
    }
    if "shortcuts" not in kept and (kept.get("method"), kept.get("objective")) == ("inl-plus", "mean-risk"):
        kept["environment_source"] = "single"  # its environments only served to fit the masks
    return {"as_published": True} | kept


def upgraded_state(saved: Record, fresh: Record, format: int) -> Record:
    """A trainer's tensors. Format 1 may lack a source's own state, and have an objective's for one environment only."""
    if format > 1:
        return saved
    optional = {name: each for name, each in fresh.items() if name.startswith(("source.", "objective."))}
    return saved | {
        name: each for name, each in optional.items() if name not in saved or saved[name].shape != each.shape
    }


def upgraded_result(result: Record) -> Record:
    """Format 1 has the validation score that chose a run's model only among its findings."""
    if "selection" in result:
        return result
    selection = {"score": result["scores"].get("valid"), "reweighted": False}
    if findings := result.get("gating"):
        score = findings["valid_by_strength"][findings["strength"]]
        selection = {"score": score, "reweighted": findings["validation_reweighted"]}
    return result | {"selection": selection}


def first_fingerprint(manifest: Record, features: list[Record]) -> str:
    """Return a graph's fingerprint under format 1, by which runs of that format know their data."""
    origin = {name: manifest["origin"][name] for name in _FIRST_ORIGIN if name in manifest["origin"]}
    record = manifest | {"format": 1, "features": features, "origin": origin}
    fields = {name: record[name] for name in _FIRST_MANIFEST.split()}
    return hashlib.sha256(json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()).hexdigest()

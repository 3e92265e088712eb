"""The `inl-scale` command. Flags are made from the settings classes, and each command calls one function of `api`."""

from __future__ import annotations

import argparse
import errno
import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NoReturn

from inl_scale import api
from inl_scale.apps.commands import printing
from inl_scale.apps.commands.settings import (
    AutoOptions,
    BenchmarkOptions,
    CheckOptions,
    CompareOptions,
    ExplainOptions,
    PredictOptions,
    ScoreOptions,
    grouped_fields,
)
from inl_scale.apps.datasets.catalog import GENERATORS, IMPORTS, Maker
from inl_scale.apps.tables.options import TABLE_NAMES
from inl_scale.config.base import Settings, choices_of, describe, flag
from inl_scale.config.run import Config
from inl_scale.utils.console import harmless, print_notices_plainly
from inl_scale.utils.errors import InputError, TrainingError
from inl_scale.utils.machine import is_follower
from inl_scale.utils.start_up import skip_collection_at_exit

_PATHS = {
    "run": "folder or URI of a run of `train` or `auto`",
    "data": "a store's path or URI, a folder of `nodes` and `edges` tables, or the YAML file of linked tables",
}


class _Joining(argparse.Action):
    """A list that is given twice is one longer list."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        earlier = getattr(namespace, self.dest, None)
        setattr(namespace, self.dest, value if earlier is None else f"{earlier},{value}")


class _OnlyOnce(argparse.Action):
    """Refuses a repeated input, since letting the last one win would silently lose the first."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        if getattr(namespace, self.dest, value) != value:
            raise InputError(f"{option} is given twice: give it once, and put a table's parts in one folder")
        setattr(namespace, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(argument_default=argparse.SUPPRESS, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}: see `{self.prog} --help`")

    def add_settings(self, *groups: type[Settings]) -> None:
        """Values stay text here. The settings class converts and checks them, as it does for YAML."""
        grouped = grouped_fields(*groups)
        sections = {title: self.add_argument_group(title) if len(grouped) > 2 else self for title in grouped}
        for section, name, field in (
            (sections[title], *each) for title, own in grouped.items() for each in own.items()
        ):
            extra: dict[str, Any] = {"metavar": name.split("_")[-1].upper(), "required": field.is_required()}
            if field.annotation in (bool, bool | None):
                extra = {"action": argparse.BooleanOptionalAction}
            elif field.annotation == tuple[str, ...]:
                extra["action"] = _Joining
            elif name in TABLE_NAMES:
                extra["action"] = _OnlyOnce
            elif choices := choices_of(field.annotation):
                extra["metavar"] = "|".join(choices)
            section.add_argument(flag(name), dest=name, help=describe(field).replace("%", "%%"), **extra)


def build_parser() -> _Parser:
    parser = _Parser(
        prog="inl-scale", description="Train graph neural networks that keep working when the data shifts."
    )
    parser.add_argument("--version", action="version", version=version("inl-scale"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *paths: str, out: str = "") -> _Parser:
        usage = " ".join(["%(prog)s", *map(str.upper, paths), *(["--out OUT"] if out else []), "[flags]"])
        own = commands.add_parser(name, help=summary, description=summary, usage=usage if paths else None)
        for path in paths:
            own.add_argument(path, metavar=path.upper(), help=_PATHS[path])
        if out:
            own.add_argument("--out", required=True, help=out)
        return own

    def makers(own: _Parser, table: dict[str, Maker]) -> None:
        names = own.add_subparsers(dest="name", required=True, metavar="NAME")
        for name, maker in table.items():
            maker_parser = names.add_parser(name, help=maker.summary, description=maker.summary)
            maker_parser.add_argument("--out", required=True, help="the store to write")
            maker_parser.add_settings(maker.options)

    makers(command("import", "make a store from tables or a named data set"), IMPORTS)
    makers(command("generate", "make a store with a generated shift"), GENERATORS)
    info = command("info", "show what a graph holds, and what in it will hurt", "data")
    info.add_argument("--run", help="read the tables as this run's were read")
    auto = command("auto", "train several kinds of model, and keep the best or a blend", "data", out="the run folder")
    auto.add_settings(AutoOptions)
    train = command("train", "train a graph neural network; start here", "data", out="the run folder")
    for own in (auto, train):
        own.add_argument("--resume", action="store_true", help="continue the run in --out")
    command(
        "predict",
        "write every node's prediction",
        "run",
        "data",
        out="CSV or Parquet file; or folder/ or a URI, for a Parquet part from each worker",
    ).add_settings(PredictOptions)
    evaluate = command("evaluate", "score a model on each split", "run", "data")
    evaluate.add_settings(ScoreOptions)
    compare = command(
        "compare",
        "tune methods equally, and compare them with plain training",
        "data",
        out="the study's folder; run again to resume",
    )
    compare.add_settings(CompareOptions)
    command(
        "explain", "show what a model relies on, and why", "run", "data", out="folder for the tables and the report"
    ).add_settings(ExplainOptions)
    check = command(
        "check", "judge whether a model is safe to use on new data", "run", "data", out="folder for the report"
    )
    check.add_settings(CheckOptions)
    benchmark = command("benchmark", "time training at several counts of workers", out="folder for the report")
    benchmark.add_argument("data", metavar="DATA", nargs="?", help=f"{_PATHS['data']} (default: proteins-like)")
    for own in (train, compare, benchmark):
        own.add_argument("--config", help="YAML file of settings, which flags override")
        own.add_settings(Config, BenchmarkOptions if own is benchmark else Config)
    for own in (info, evaluate):
        own.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _run(command: str, **values: Any) -> str:
    as_json = values.pop("json", False)
    if command in ("import", "generate"):
        store = (api.generate if command == "generate" else api.import_graph)(**values)
        if is_follower() or not (store / "store.json").exists():  # raw tables
            return f"Wrote {store}"
        facts = api.info(store)
        unsaid = facts["warnings"][facts["import_warnings"] :]
        return printing.info_text({**facts, "warnings": unsaid})
    result = getattr(api, command)(**values)
    if as_json:
        return json.dumps(result, indent=1)
    if command in ("train", "auto"):
        kept = f"Kept epoch {result.best_epoch}" if command == "train" else f"{result.leaderboard}\n\nKept"
        more = (
            "" if is_follower() else printing.link_scores_text(json.loads((result.path / "result.json").read_bytes()))
        )
        return f"{kept} in {result.path}\n{printing.scores_text(result.metric, result.scores)}{more}"
    if command == "evaluate":
        return printing.scores_text(result["metric"], result["scores"]) + printing.link_scores_text(result)
    if command == "info":
        return printing.info_text(result)
    if command == "compare":
        return f"{printing.comparison_text(result)}\nWrote {values['out']}"
    if command == "benchmark":
        return f"{printing.aligned(printing.benchmark_rows(result))}\nWrote {values['out']}"
    figures = [f"{name}: {value:.4f}" for name, value in result.items()] if command == "explain" else []
    return "\n".join([*figures, f"Wrote {values['out']}"])


def _check(command: str, **values: Any) -> int:
    result = api.check(**values)
    print(harmless(f"{printing.check_text(dict(result))}\nWrote {values['out']}"), flush=True)
    return 3 if values.get("strict") and result["verdict"] != "familiar" else 0


def _joined_negatives(arguments: Sequence[str]) -> list[str]:
    """Argparse would take the value in `--fanout -1,-1` for a flag."""
    joined: list[str] = []
    for word in arguments:
        if word[:1] == "-" and word[1:2].isdigit() and joined and joined[-1].startswith("--"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _how_to_go_on(values: dict[str, Any]) -> str:
    resumes = values.get("command") in ("train", "auto")
    return "run the command again with --resume" if resumes else "run the same command again"


def _fail(message: object, status: int) -> int:
    print(harmless(f"inl-scale: {message}"), file=sys.stderr)
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0, 2 for bad input, 3 from `check --strict`, 130 when interrupted, 1 for other failures."""
    if arguments is None:  # so that a scheduler's SIGTERM cleans up as Ctrl-C does
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        skip_collection_at_exit()
        print_notices_plainly()
    values: dict[str, Any] = {}
    try:
        values = vars(build_parser().parse_args(_joined_negatives(sys.argv[1:] if arguments is None else arguments)))
        if values["command"] == "check":
            return _check(**values)
        text = _run(**values)
        if not is_follower():
            print(harmless(text), flush=True)
    except InputError as error:
        return _fail(error, 2)
    except TrainingError as error:
        return _fail(error, 1)
    except KeyboardInterrupt:
        return _fail(f"interrupted. Earlier files are whole: {_how_to_go_on(values)}", 130)
    except BrokenPipeError:  # a reader such as `head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("can't allocate memory|out of memory", str(error)):
            raise
        return _fail("out of memory: lower --hidden, --batch-size or --fanout, or pass --recompute", 1)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, FileExistsError, PermissionError) as error:
        return _fail(f"{error.filename}: {error.strerror}: check the path", 2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
            raise
        where = error.filename or "the output or temporary folder"
        return _fail(
            f"cannot write {where}: {os.strerror(error.errno)}. "
            f"Earlier files are whole: free some space, then {_how_to_go_on(values)}",
            1,
        )
    return 0

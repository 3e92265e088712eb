"""Writes settings.md from the settings classes: python -m docs.settings"""

from pathlib import Path

from inl_scale.apps.commands.settings import (
    AutoOptions,
    CheckOptions,
    CompareOptions,
    ExplainOptions,
    PredictOptions,
    ScoreOptions,
)
from inl_scale.apps.datasets.catalog import GENERATORS, IMPORTS, Origin
from inl_scale.config.base import as_flag_value, choices_of, flag
from inl_scale.config.resources import Resources
from inl_scale.config.run import Config

INTRODUCTION = """# Settings

Each setting is a flag, a keyword argument in Python, and for `train` and `compare` a line in the YAML file of
`--config`. The last two use underscores. Flags override the file, and `--no-NAME` turns a switch off.
The exit status is 0, 2 for bad input, 3 from `check --strict`, 130 when interrupted, and 1 for other failures.
"""


def table(title, settings, without=None):
    rows = []
    for name, field in settings.model_fields.items():
        if without is None or name not in without.model_fields:
            default = (
                "required"
                if field.is_required()
                else ""
                if field.default in (None, ())
                else as_flag_value(field.default)
            )
            choices = ", ".join(choices_of(field.annotation))
            meaning = field.description.replace("*", r"\*") + (f" ({choices})" if choices else "")
            rows.append(f"| `{flag(name)}` | {default} | {meaning} |\n")
    return f"\n## {title}\n\n| Flag | Default | Meaning |\n|---|---|---|\n" + "".join(rows) if rows else ""


def settings_page():
    tables = [
        table("auto", AutoOptions, Resources),
        table("train, and compare", Config, Resources),
        table("Where auto, train, compare, predict and evaluate run", Resources),
        table("compare", CompareOptions),
        table("predict", PredictOptions, Resources),
        table("evaluate", ScoreOptions, Resources),
        table("check", CheckOptions),
        table("explain", ExplainOptions),
        table("Every named data set, and a generator's base", Origin),
        *(table(f"import {name}", maker.options, Origin) for name, maker in IMPORTS.items()),
        *(table(f"generate {name}", maker.options, Origin) for name, maker in GENERATORS.items()),
    ]
    return INTRODUCTION + "".join(tables)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(settings_page())

"""Writes settings.md and the verbs' keywords from the settings classes: python -m docs.settings"""

import textwrap
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

from inl_scale.apps.commands.settings import SETTINGS_OF, fields_of, grouped_fields
from inl_scale.apps.datasets.catalog import GENERATORS, IMPORTS, Origin
from inl_scale.config.base import as_flag_value, choices_of, describe, flag
from inl_scale.config.resources import Resources
from inl_scale.config.run import Config
from inl_scale.utils.registry import RECIPE

PAGE = Path(__file__).with_suffix(".md")
KEYWORDS = Path(__file__).parents[1] / "inl_scale" / "apps" / "commands" / "keywords.py"
INTRODUCTION = """# Settings

Each setting is a flag, a keyword argument in Python, and for `train` and `compare` a line in the YAML file of
`--config`. The last two use underscores. Flags override the file, and `--no-NAME` turns a switch off.

The default network [sizes itself by the data](training.md#sizes). Where a default is given "for a named backbone",
it holds under `--backbone gcn` and the like, and under `--model`.

The exit status is 0, 2 for bad input, 3 from `check --strict`, 130 when interrupted, and 1 for other failures.
"""
HEADER = '''"""The verbs' keyword arguments. `python -m docs.settings` writes this from the settings."""

# fmt: off
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict
'''


def table(title, fields, without=()):
    rows = []
    for name, field in fields.items():
        if name not in without:
            is_said = field.default in (None, ()) or "(default" in field.description
            default = "required" if field.is_required() else "" if is_said else as_flag_value(field.default)
            choices = ", ".join(choices_of(field.annotation))
            meaning = field.description.replace("*", r"\*") + (f" ({choices})" if choices else "")
            rows.append(f"| `{flag(name)}` | {default} | {meaning} |\n")
    return f"\n## {title}\n\n| Flag | Default | Meaning |\n|---|---|---|\n" + "".join(rows) if rows else ""


def settings_page():
    tables = [table(f"train: {title}", fields) for title, fields in grouped_fields(Config).items()]
    tables += [
        table(f"{verb}, besides where it runs", fields_of(verb), Resources.model_fields)
        for verb in ("predict", "evaluate", "auto")
    ]
    tables += [
        table(f"{verb}, besides those of train", SETTINGS_OF[verb][at].model_fields)
        for verb, at in (("compare", 0), ("benchmark", 1))
    ]
    tables += [table(verb, fields_of(verb)) for verb in ("check", "explain")]
    tables.append(table("Every named data set, and a generator's base", Origin.model_fields))
    for verb, makers in (("import", IMPORTS), ("generate", GENERATORS)):
        tables += [
            table(f"{verb} {name}", each.options.model_fields, Origin.model_fields) for name, each in makers.items()
        ]
    return INTRODUCTION + "".join(tables)


def type_of(annotation):
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return "str | PathLike[str]" if parts[0] is str else type_of(parts[0])
    if origin in (Union, UnionType):
        return " | ".join(map(type_of, parts))
    if origin is Literal:
        return f"Literal[{', '.join(f'{chr(34)}{each}{chr(34)}' for each in parts)}]"
    if origin is tuple:  # a list may be given as on the command line
        return f"Sequence[{parts[0].__name__}] | {'int | str' if parts[0] is int else 'str'}"
    return "None" if annotation is NoneType else annotation.__name__


def keywords_module():
    """A verb that takes all of train's settings, or all that say where it runs, inherits them."""
    declared = {"Running": Resources.model_fields} | {verb.title(): fields_of(verb) for verb in SETTINGS_OF}
    classes = []
    for title, fields in declared.items():
        bases = [name for name in ("Train", "Running") if name != title and _holds(fields, declared[name])]
        base = bases[0] if bases and title != "Running" else "TypedDict"
        lines = [f"class {title}({base}, total=False):"]
        for name, field in fields.items():
            if name not in declared.get(base, ()):
                kind = "Callable[..., Any] | str | None" if name in ("model", *RECIPE) else type_of(field.annotation)
                text = describe(field)
                text = textwrap.fill(f'"""{text[0].upper()}{text[1:]}."""', 116)
                lines += [f"    {name}: {kind}", textwrap.indent(text, "    ")]
        classes.append("\n".join(lines))
    return HEADER + "\n\n" + "\n\n\n".join(classes) + "\n"


def _holds(fields, others):
    return all(name in fields and fields[name].annotation == each.annotation for name, each in others.items())


if __name__ == "__main__":
    PAGE.write_text(settings_page())
    KEYWORDS.write_text(keywords_module())

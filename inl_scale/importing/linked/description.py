"""The YAML file that describes linked tables."""

from __future__ import annotations

import difflib
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from inl_scale.errors import InputError
from inl_scale.files import load_yaml
from inl_scale.graph.linked import Link
from inl_scale.importing.options import TableOptions
from inl_scale.settings import Names

DEFAULT_NAME = "linked.yaml"  # a folder that holds it stands for it


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class FileDescription(_Part):
    file: Path
    time: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0

    def options(self, **more: Any) -> TableOptions:
        own = self.model_dump(include={"delimiter", "decimal", "encoding"})
        return TableOptions.parse({"edges": self.file} | own | more)


class TableDescription(FileDescription):
    id: str | None = None
    links: dict[str, str] = {}  # a column, and the table whose ids it holds
    text: Names = ()
    categorical: Names = ()
    numeric: Names = ()
    ignore: Names = ()
    known_in_advance: Names = ()  # dates that a row may see before they come, such as a due date
    max_categories: int = 1000


class TaskDescription(FileDescription):
    table: str
    id: str = "id"
    label: Names = ()
    unlabelled: Names = ()
    env: str | None = None
    split: str | None = None
    split_by: str | None = None
    train: Names = ()
    valid: Names = ()
    test: Names = ()
    known_after: str | None = None


class Description(_Part):
    tables: dict[str, TableDescription]
    task: TaskDescription
    timezone: str | None = None  # of the times that name none

    @property
    def links(self) -> list[Link]:
        return [
            Link(child=name, column=column, parent=parent)
            for name, table in self.tables.items()
            for column, parent in table.links.items()
        ]

    def unreachable_tables(self) -> list[str]:
        reached = {self.task.table}
        for _ in self.tables:
            reached |= {
                end for link in self.links if {link.child, link.parent} & reached for end in (link.child, link.parent)
            }
        return [name for name in self.tables if name not in reached]

    @property
    def files(self) -> list[Path]:
        return [each.file for each in (*self.tables.values(), self.task)]


def description_file(data: object) -> Path | None:
    """The YAML file that `data` names, if it does."""
    if not isinstance(data, str | Path):
        return None
    path = Path(data)
    if path.suffix.lower() in (".yaml", ".yml") and not path.is_dir():
        return path
    return path / DEFAULT_NAME if (path / DEFAULT_NAME).is_file() and not (path / "store.json").exists() else None


def _complaint(error: ValidationError) -> str:
    errors = error.errors()
    first = next((each for each in errors if each["type"] == "extra_forbidden"), errors[0])
    *inside, key = [str(part) for part in first["loc"]] or ["the file"]
    where = f" under {': '.join(inside)}" if inside else ""
    if first["type"] == "missing":
        return f"'{key}' is missing{where}: add it"
    if first["type"] != "extra_forbidden":
        return f"'{key}'{where}: {first['msg'][0].lower()}{first['msg'][1:]}"
    by_depth: list[type[_Part]] = [Description, TaskDescription, TableDescription]
    keys = list(by_depth[len(inside)].model_fields)
    near = difflib.get_close_matches(key, keys, 1)
    return f"unknown key '{key}'{where}: " + (f"did you mean '{near[0]}'?" if near else f"use {', '.join(keys)}")


def read_description(path: Path) -> Description:
    try:
        # Every value stays text, or YAML would read a column named `on` as true.
        written = load_yaml(path, yaml.BaseLoader)
        description = Description.model_validate(written)
    except ValidationError as error:
        raise InputError(f"{path}: {_complaint(error)}") from None
    for part in (*description.tables.values(), description.task):
        part.file = path.parent / part.file

    referred = {str(link): link.parent for link in description.links} | {"the task": description.task.table}
    for source, name in referred.items():
        if name not in description.tables:
            raise InputError(
                f"{path}: {source} refers to '{name}', which is no table: use {', '.join(description.tables)}"
            )
        if description.tables[name].id is None:
            raise InputError(f"{path}: {source} refers to '{name}', which has no id: give it one, as in id: COLUMN")
    return description

"""The YAML file that describes linked tables."""

from __future__ import annotations

import difflib
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from inl_scale.apps.relational.tables import Link
from inl_scale.apps.tables.addresses import is_database_address
from inl_scale.apps.tables.options import TableOptions
from inl_scale.config.base import Names
from inl_scale.utils.errors import InputError
from inl_scale.utils.files import load_yaml

DEFAULT_NAME = "linked.yaml"  # a folder that holds it stands for it
JOINER = "+"  # of the columns of a composite key


def _as_one_key(value: Any) -> Any:
    return JOINER.join(map(str, value)) if isinstance(value, list) else value


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class FileDescription(_Part):
    file: str | None = None  # a path, or a PostgreSQL address
    query: str | None = None  # SQL, or the name of a database's table
    sheet: str | None = None
    time: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0

    @property
    def path(self) -> Path:
        return Path(str(self.file))

    @property
    def is_on_a_server(self) -> bool:
        return is_database_address(self.file or "") or "://" in (self.file or "")

    def options(self, **more: Any) -> TableOptions:
        own = self.model_dump(include={"delimiter", "decimal", "encoding"})
        return TableOptions.parse({"edges": self.path} | own | more)


class TableDescription(FileDescription):
    id: Annotated[str | None, BeforeValidator(_as_one_key)] = None
    links: dict[str, str] = {}  # a column, and the table whose ids it holds
    text: Names = ()
    categorical: Names = ()
    numeric: Names = ()
    ignore: Names = ()
    known_in_advance: Names = ()  # dates that a row may see before they come, such as a due date
    max_categories: int = 1000


class TaskDescription(FileDescription):
    table: Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
    id: tuple[str, ...] = ("id",)  # a key for each table
    links: bool = False
    directed: bool | None = None  # of pairs within one table
    label: Names = ()
    unlabelled: Names = ()
    env: str | None = None
    split: str | None = None
    split_by: str | None = None
    train: Names = ()
    valid: Names = ()
    test: Names = ()
    known_after: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_a_key_for_each_table(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        is_pair = isinstance(written.get("table"), list) and len(written["table"]) > 1
        ids = written.get("id", ["source", "target"] if is_pair else "id")
        return written | {"id": list(map(_as_one_key, ids if is_pair and isinstance(ids, list) else [ids]))}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.file:
            raise ValueError("it needs a file")
        if not 0 < len(self.table) == len(set(self.id)) <= 2:
            raise ValueError("give one table and its id, or two of each, as in table: [users, items], id: [user, item]")
        if self.directed is False and (len(self.table) < 2 or len(set(self.table)) > 1):
            raise ValueError("directed: false needs pairs within one table, as in table: [people, people]")
        if self.links and (len(self.table) < 2 or self.label or self.known_after):
            raise ValueError("links: true needs two tables, and takes no label or known_after")
        return self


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
        reached = set(self.task.table)
        for _ in self.tables:
            reached |= {
                end for link in self.links if {link.child, link.parent} & reached for end in (link.child, link.parent)
            }
        return [name for name in self.tables if name not in reached]

    @property
    def parts(self) -> list[FileDescription]:
        """Those that have a source."""
        return [each for each in (*self.tables.values(), self.task) if each.file]

    @property
    def files(self) -> list[Path]:
        return [each.path for each in self.parts if not each.is_on_a_server]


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
        cause = first["msg"].removeprefix("Value error, ")
        return f"'{key}'{where}: {cause[0].lower()}{cause[1:]}"
    by_depth: list[type[_Part]] = [Description, TaskDescription, TableDescription]
    keys = list(by_depth[len(inside)].model_fields)
    if not re.fullmatch(r"[\w -]+", key):  # a comma in a password splits its address
        return f"an unknown key{where}: put quotes around a value that holds a comma"
    near = difflib.get_close_matches(key, keys, 1)
    return f"unknown key '{key}'{where}: " + (f"did you mean '{near[0]}'?" if near else f"use {', '.join(keys)}")


def read_description(path: Path) -> Description:
    try:
        # Every value stays text, or YAML would read a column named `on` as true.
        written = load_yaml(path, yaml.BaseLoader)
        description = Description.model_validate(written)
    except ValidationError as error:
        raise InputError(f"{path}: {_complaint(error)}") from None
    for part in description.parts:
        part.file = part.file if part.is_on_a_server else str(path.parent / part.path)
    for name, table in description.tables.items():
        is_named = any(link.parent == name for link in description.links)
        if not table.file and (table.model_fields_set - {"id"} or not is_named):
            raise InputError(f"{path}: 'file' is missing under tables: {name}: add it, or link to it and give only id:")

    referred = {str(link): link.parent for link in description.links}
    for source, name in [*referred.items(), *(("the task", name) for name in description.task.table)]:
        if name not in description.tables:
            raise InputError(
                f"{path}: {source} refers to '{name}', which is no table: use {', '.join(description.tables)}"
            )
        if description.tables[name].id is None and description.tables[name].file:
            raise InputError(f"{path}: {source} refers to '{name}', which has no id: give it one, as in id: COLUMN")
    return description

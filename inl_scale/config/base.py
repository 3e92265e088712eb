"""The base of every group of settings: one declaration serves flags, YAML and keyword arguments."""

from __future__ import annotations

import difflib
from dataclasses import dataclass
from os import PathLike
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from inl_scale.utils.errors import InputError


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]
PathOrUri = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, PathLike) else value)]
Counts = Annotated[tuple[int, ...], BeforeValidator(_split_commas)]


@dataclass(frozen=True)
class Between:
    """A search range, drawn from evenly in the logarithm."""

    low: float
    high: float


@dataclass(frozen=True)
class Among:
    values: tuple[float, ...]


def setting(default: Any, description: str, search: Between | Among | None = None, **limits: Any) -> Any:
    """`search` holds the values that `compare` may try."""
    field = Field(default, description=description, **limits)
    if search:
        field.metadata.append(search)
    return field


def added(default: Any) -> Any:
    """A record's field that is not written at its default, so that older stores keep their fingerprints."""
    return Field(default, exclude_if=lambda value: value == default)


def flag(name: str) -> str:
    return "--" + name.removesuffix("_dir").replace("_", "-")  # `from` cannot be a Python name


class Settings(BaseModel):
    title: ClassVar[str] = ""  # of a class's own settings in the help
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @classmethod
    def parse(cls, values: dict[str, Any], origin: str = "") -> Self:
        """Validate `values`, turning the first complaint into a one-line error."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ")
            if not first["loc"]:
                raise InputError(origin + cause) from None
            name = str(first["loc"][0])
            if first["type"] == "extra_forbidden":
                near = difflib.get_close_matches(name, cls.model_fields, 1)
                fix = f"did you mean '{near[0]}'?" if near else "see --help for the settings"
                raise InputError(f"{origin}unknown setting '{name}': {fix}") from None
            given = "" if first["type"] == "missing" else f" {first['input']}"
            raise InputError(f"{origin}{flag(name)}{given}: {cause[0].lower()}{cause[1:]}") from None

    def changed(self, **values: Any) -> Self:
        return self.parse(self.model_dump(exclude_unset=True) | values)

    @classmethod
    def default_of(cls, name: str) -> Any:
        return cls.model_fields[name].default

    @classmethod
    def search_range_of(cls, name: str) -> Between | Among:
        return next(each for each in cls.model_fields[name].metadata if isinstance(each, Between | Among))


def choices_of(annotation: Any) -> list[str]:
    """The values of a `Literal`, which may be optional."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) if get_origin(part) is Literal for choice in get_args(part)]


def as_flag_value(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def describe(field: FieldInfo) -> str:
    """Return a setting's description, with its default."""
    has_default = (
        not field.is_required() and field.default not in (None, ()) and "(default" not in str(field.description)
    )
    return f"{field.description} (default: {as_flag_value(field.default)})" if has_default else str(field.description)

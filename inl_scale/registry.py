"""A table of named parts, to which users may add their own."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from inl_scale.errors import InputError, choose

T = TypeVar("T")
BUILT_IN = "built-in:"


class Registry(Mapping[str, T]):
    """A user's entry hides a built-in one of the same name, so that a new release cannot take the name from them.

    `built-in:NAME` always means the built-in one. Only the `reserved` names, those of the first release, are refused.
    """

    def __init__(self, kind: str, built_in: Mapping[str, T], reserved: Iterable[str]) -> None:
        self.kind = kind
        self.built_in = dict(built_in)
        self.reserved = set(reserved)
        self.added: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        return self.added[name] if name in self.added else self.built_in[name.removeprefix(BUILT_IN)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.built_in | self.added)

    def __len__(self) -> int:
        return len(self.built_in | self.added)

    def add(self, name: str, entry: T) -> None:
        if name in self.reserved or name.startswith(BUILT_IN):
            raise InputError(f"'{name}' is a built-in {self.kind}: choose another name")
        self.added[name] = entry

    def named(self, name: str) -> T:
        return choose(self, name, self.kind)

    def lasting_name(self, name: str) -> str:
        """For a file: it will mean the same entry, whatever is registered by then."""
        is_plain = name in self.added or name in self.reserved or name.startswith(BUILT_IN)
        return name if is_plain else BUILT_IN + name

    def by_lasting_name(self, name: str) -> T:
        if self.lasting_name(name) != name:
            raise InputError(
                f"the model uses a registered {self.kind}, '{name}': register it first, or name its module in --plugins"
            )
        return self.named(name)


def import_plugins(modules: tuple[str, ...]) -> None:
    for module in modules:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise InputError(f"--plugins {module}: {error}: install it, or put its folder on PYTHONPATH") from None

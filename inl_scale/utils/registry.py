"""A table of named parts, to which users may add their own."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeVar

from inl_scale.utils import applications
from inl_scale.utils.errors import InputError, choose

T = TypeVar("T")
MODULE = "own model"  # the backbone that is a user's whole network
USER_MODEL: ContextVar[Callable[..., Any] | None] = ContextVar("model", default=None)
_OF_A_MODEL = " from (in_channels, out_channels) to an nn.Module"
RECIPE = ("optimizer", "scheduler", "loss")
IN_PYTHON = "given in Python"  # what the settings hold of a part of the recipe that is code
USER_RECIPE: ContextVar[Mapping[str, Callable[..., Any]]] = ContextVar("recipe", default=MappingProxyType({}))


class Registry(Mapping[str, T]):
    """A user's entry hides a built-in one of the same name, so that a new release cannot take the name from them.

    A built-in entry that is a string belongs to an application, and is imported when it is looked up.
    """

    def __init__(self, kind: str, built_in: Mapping[str, T | str]) -> None:
        self.kind = kind
        self._built_in = dict(built_in)
        self.added: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        return self.added[name] if name in self.added else self.built_in(name)

    def __iter__(self) -> Iterator[str]:
        return iter([*self._built_in, *(name for name in self.added if name not in self._built_in)])

    def __len__(self) -> int:
        return len(self._built_in.keys() | self.added.keys())

    def built_in(self, name: str) -> T:
        entry = self._built_in[name]
        return applications.load(entry) if isinstance(entry, str) else entry

    def named(self, name: str) -> T:
        return choose(self, name, self.kind)

    def as_saved(self, name: str, is_registered: bool) -> T:
        """Return the entry that a saved model was built from, whatever has been registered since."""
        if is_registered and name not in self.added:
            raise InputError(
                f"the model uses a registered {self.kind}, '{name}': register it first, or name its module in --plugins"
            )
        return self.added[name] if is_registered else self.built_in(name)


def import_plugins(modules: tuple[str, ...]) -> None:
    for module in modules:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise InputError(f"--plugins {module}: {error}: install it, or put its folder on PYTHONPATH") from None


@contextmanager
def using_model(model: Any) -> Iterator[None]:
    """Meanwhile, a user's network is built by `model`: a function, a module to copy, or 'package.module:function'."""
    token = USER_MODEL.set(USER_MODEL.get() if model is None else _found(model))
    try:
        yield
    finally:
        USER_MODEL.reset(token)


@contextmanager
def using_recipe(options: dict[str, Any]) -> Iterator[None]:
    """Meanwhile, the code among `options` is at hand. A mark takes its place there."""
    code = {name: options[name] for name in RECIPE if callable(options.get(name))}
    options |= dict.fromkeys(code, IN_PYTHON)
    token = USER_RECIPE.set({**USER_RECIPE.get(), **code})
    try:
        yield
    finally:
        USER_RECIPE.reset(token)


def recipe_part(name: str, value: str | None) -> Callable[..., Any] | None:
    if value != IN_PYTHON:
        return _found(value, name, "") if value else None
    if name not in USER_RECIPE.get():
        raise InputError(f"this run has its own {name}, which is code and was not saved: pass {name}= again in Python")
    return USER_RECIPE.get()[name]


def _found(given: Any, flag: str = "model", kind: str = _OF_A_MODEL) -> Callable[..., Any]:
    found = given
    if isinstance(given, str):
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            found = pkgutil.resolve_name(given)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"--{flag} {given}: {error}: give package.module:function, from this folder or PYTHONPATH"
            ) from None
    if not callable(found):
        raise InputError(f"--{flag} {given}: give a function{kind}")
    return found

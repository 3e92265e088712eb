"""`train --start-from`: the earlier model, and the settings that go on from it."""

from __future__ import annotations

from pathlib import Path

from inl_scale.apps.commands.run_folder import CONFIG_FILE
from inl_scale.apps.tables.column_report import UNREAD
from inl_scale.config.base import flag
from inl_scale.config.resources import Resources
from inl_scale.config.run import Config, load_config, overlaid
from inl_scale.graph.schema import Schema, training_task
from inl_scale.graph.store import Store
from inl_scale.inference.pair import both_of
from inl_scale.inference.saved import SavedModel
from inl_scale.methods.table import METHODS
from inl_scale.models.model import Model
from inl_scale.models.predictor import Predictor
from inl_scale.tasks.task import listing
from inl_scale.utils.console import notice
from inl_scale.utils.errors import InputError
from inl_scale.utils.registry import import_plugins
from inl_scale.utils.uris import local_run

# A new optimiser's first steps shake the weights, and without a mean so short a run could end below where it began.
_SHORT_RUN = {"patience": 3, "average_steps": 20}
_OF_THE_MODEL = ("backbone", "members", "hidden", "layers", "heads", "neighbour_labels", "mask_network", "mask_hidden")


def earlier_model(config: Config) -> Model:
    import_plugins(config.plugins)
    model = SavedModel.load(local_run(str(config.start_from))).model
    if not all(isinstance(each, Predictor) for each in both_of(model)):
        raise InputError(
            f"--start-from needs a single network, and {config.start_from} is a blend, trees or a linear model: "
            "name a run of `train`, or a network in the `candidates` folder of a run of `auto`"
        )
    return model


def going_on(config: Config, earlier: Model, out: Path) -> Config:
    """The earlier run's settings, under those that are given now."""
    run = local_run(str(config.start_from))
    if run.resolve() in (out.resolve(), out.resolve() / "model.safetensors"):
        raise InputError(f"--start-from and --out both name {out}: choose a new --out, or pass --resume alone")
    given = config.model_dump(exclude_unset=True)
    fixed = earlier.network.architecture.model_dump(include=set(_OF_THE_MODEL))
    if fixed["members"]:  # they decide what it reads
        del fixed["neighbour_labels"]
    for name, value in fixed.items():
        if given.get(name, value) != value:
            raise InputError(f"{run} has {flag(name)} {value}, which its weights fix: drop {flag(name)}")
    saved = {}
    if (run / CONFIG_FILE).exists():
        saved = load_config(run / CONFIG_FILE, {}).model_dump(exclude={*Resources.model_fields, "epochs", *_SHORT_RUN})
    config = Config.parse(overlaid(saved | fixed, given))
    method = METHODS.named(config.method)
    if method.fitter:
        raise InputError(f"--method {config.method} cannot go on from a network: drop it, or --start-from")
    return config


def point_out_unread(earlier: Schema | None, store: Store) -> None:
    """What the data has gained, and a run that goes on from an `earlier` one cannot take in."""
    unread = [each for each in store.manifest.report.columns if each.became == f"unused: {UNREAD.reason}"]
    names = [each.column if each.table == "nodes" else f"{each.table}.{each.column}" for each in unread]
    names += earlier.unread_in(store) if earlier else []
    if names:
        listed = listing(list(dict.fromkeys(names)))
        notice(f"The earlier run does not read {listed}. Train without --start-from to use all.")


def paced(config: Config, earlier: Model, store: Store) -> Config:
    """A short run, since the model begins near its best. A new class begins from nothing, and needs a full one."""
    classes = training_task(store, config).classes
    if not set(classes) <= set(earlier.schema.task.classes):
        return config
    return config.changed(**{name: value for name, value in _SHORT_RUN.items() if name not in config.model_fields_set})

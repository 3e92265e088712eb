"""What a user's own network can be trusted with, found before any worker starts."""

from __future__ import annotations

import torch

from inl_scale.apps.relational.user_network import LinkedModule
from inl_scale.config.run import Config
from inl_scale.graph.schema import Schema
from inl_scale.invariance.messages import message_layers
from inl_scale.methods.table import METHODS, architecture_of, needs_second_derivatives
from inl_scale.models.module_probe import Probe, probe
from inl_scale.models.predictor import shape_of
from inl_scale.models.user_module import user_model
from inl_scale.utils.console import notice
from inl_scale.utils.errors import InputError
from inl_scale.utils.registry import MODULE, RECIPE, recipe_part


def _point_out(found: Probe, config: Config) -> None:
    hops = len(config.fanout)
    if fault := found.why_untrimmed_in_training:
        notice(f"Every layer of the model runs on the whole batch, which is slower, since {fault}.")
    if found.reach.hops is None:
        notice(
            "The model's output for a node depends on its whole batch. Prediction gives it the whole graph where that "
            "fits in memory; on a larger one, a node's prediction changes with the nodes asked for."
        )
    elif found.reach.hops > hops:
        notice(
            f"The model reads {found.reach.hops} hops, and --fanout samples {hops} in training. "
            "Prediction reads them all: give --fanout a count for each hop to train on the same."
        )
    if max(config.fanout) > 0 and not config.eval_fanout and found.counts_neighbours():
        notice(
            "The model sums over neighbours, and sees fewer in training than in prediction. "
            f"--eval-fanout {max(config.fanout)} predicts from a sample too."
        )


def check_recipe(config: Config) -> None:
    for name in RECIPE:
        if recipe_part(name, getattr(config, name)) and METHODS[config.method].fitter:
            raise InputError(f"--{name} is for networks, and --method {config.method} trains none: drop one of them")
    if config.loss and config.class_weight == "balanced":
        raise InputError("--class-weight balanced does not reach your own --loss: drop it, and weigh the classes there")


def checked_for_user_model(config: Config, schema: Schema, is_quiet: bool = False) -> Config:
    """`config` is resolved. It loses an edge mask that no layer could take."""
    if config.backbone != MODULE:
        return config
    if schema.extension:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            model = LinkedModule(architecture_of(config), schema)
            if needs_second_derivatives(config) and not model.has_exact_second_derivative():
                raise InputError(
                    f"--model has no exact second derivative, which {config.method} needs: use --method erm"
                )
        return config.changed(edge_mask=False)
    found = probe(user_model(), shape_of(architecture_of(config), schema))
    if found.reach.reads_outgoing_edges and schema.directed and "node_type" not in schema.origin:
        raise InputError(
            "--model reads the edges that leave a node, and a sample of a directed graph has only those that enter it: "
            "add the reversed edges and drop --directed, or use a layer that reads incoming edges alone"
        )
    method = METHODS[config.method]
    is_asked_for = bool({"method"} & config.model_fields_set)  # the default makes do with what the model allows
    masked = config.edge_mask and bool(method.edge_mask)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        fault = found.why_unmaskable() if masked else None
        if fault and is_asked_for:
            raise InputError(f"{fault}, or pass --no-edge-mask")
        if masked and (fault or not message_layers(found.module)):
            config = config.changed(edge_mask=False)
            masked = False
            if not is_quiet:
                notice("No MessagePassing layer takes the model's edges as given, so the edge mask is left out.")
        layer = needs_second_derivatives(config) and found.layer_with_false_second_derivative(masked)
        if layer and not is_asked_for:
            notice(f"The second derivatives of {layer} are wrong or missing, so INL's penalty is left out.")
            config = config.changed(objective="mean-risk", penalty=0.0)
        elif layer:
            raise InputError(
                f"the second derivatives of {layer} are wrong or missing, and {config.method} needs them: "
                "pass its messages over a plain edge_index, not a sparse matrix, or use --method erm"
            )
        if not is_quiet:
            _point_out(found, config)
    return config

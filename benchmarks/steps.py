"""The time of one training step, ours and tuned PyG's, on the same seeds. It needs no Ray."""

import time

import torch

from benchmarks.common import alternate
from benchmarks.peer_common import use_fastest_products
from harness.pyg_peer import PygPeer
from harness.trainers import batches_by_environment, trainer_for
from inl_scale.ops.collectives import Group
from inl_scale.ops.layers import numpy_products
from inl_scale.ops.memory import reuse_freed_memory

EXACT = {"penalty": 1.0, "penalty_every": 1, "sampling": "uniform", "mask_network": "precomputed"}
PREPARED = 4  # different steps, sampled before the clock starts


def ours(store, group, **settings):
    """The exact step. Environments are random and equal, so that K is what the settings say."""
    source = {} if settings["method"] == "erm" else {"environment_source": "random"}
    trainer = trainer_for(store, group, **EXACT | settings, **source)
    steps = trainer.plan(1)[:PREPARED]
    batches = list(trainer.loader.by_environment(steps))
    return trainer, lambda turn: trainer.take_step(batches[turn % len(steps)])


def tuned_pyg(trainer):
    peer = PygPeer(trainer).train()
    calls = [list(map(peer.inputs, batches_by_environment(trainer, step))) for step in trainer.plan(1)[:PREPARED]]

    def step(turn):
        with torch.autocast(trainer.group.device.type, torch.bfloat16, trainer.config.precision == "bfloat16"):
            peer.step(calls[turn % len(calls)])

    return step


def measure(store, settings, variants, rounds=8, device="cpu"):
    """Seconds by name: erm and inl, PyG's of each, and INL with each of `variants` changed."""
    torch.set_num_threads(1)
    reuse_freed_memory()
    if device == "cpu":
        use_fastest_products()
    group = Group(device=torch.device(device, 0) if device == "cuda" else torch.device(device))
    contestants = {}
    for method in ("erm", "inl"):
        trainer, contestants[method] = ours(store, group, **settings, method=method)
        contestants[f"PyG {method}"] = tuned_pyg(trainer)
    for name, changes in variants.items():
        trainer, contestants[name] = ours(store, group, **({"method": "inl"} | settings | changes))
        if "precision" in changes:
            contestants[f"PyG {name}"] = tuned_pyg(trainer)
    if device == "cuda":
        contestants = {
            name: lambda turn, run=run: (run(turn), torch.cuda.synchronize()) for name, run in contestants.items()
        }
    with numpy_products():
        return alternate(contestants, rounds, clock=time.process_time if device == "cpu" else time.perf_counter)

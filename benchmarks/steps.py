"""The time of one training step, ours and careful PyG's, on the same seeds. It needs no Ray."""

import time

import torch

from benchmarks.common import race
from harness.pyg_peer import PygPeer
from harness.trainers import batches_by_environment, trainer_for
from inl_scale.ops.collectives import Group
from inl_scale.ops.memory import reuse_freed_memory

EXACT = {"penalty": 1.0, "penalty_every": 1, "sampling": "uniform"}
PREPARED = 4  # different steps, sampled before the clock starts


def ours(store, group, **settings):
    """The exact step. Environments are random and equal, so that K is what the settings say."""
    source = {} if settings["method"] == "erm" else {"environment_source": "random"}
    trainer = trainer_for(store, group, **EXACT | settings, **source)
    steps = trainer.plan(1)[:PREPARED]
    batches = list(trainer.loader.by_environment(steps))
    return trainer, lambda turn: trainer.take_step(batches[turn % len(steps)])


def careful_pyg(trainer):
    peer = PygPeer(trainer).train()
    calls = [list(map(peer.inputs, batches_by_environment(trainer, step))) for step in trainer.plan(1)[:PREPARED]]
    return lambda turn: peer.step(calls[turn % len(calls)])


def measure(store, settings, variants, rounds=8, device="cpu", threads=1):
    """Seconds by name: erm and inl, PyG's of each, and INL with each of `variants` changed."""
    torch.set_num_threads(threads)
    reuse_freed_memory()
    group = Group(device=torch.device(device, 0) if device == "cuda" else torch.device(device))
    contestants = {}
    for method in ("erm", "inl"):
        trainer, contestants[method] = ours(store, group, **settings, method=method)
        contestants[f"PyG {method}"] = careful_pyg(trainer)
    for name, changes in variants.items():
        trainer, contestants[name] = ours(store, group, **({"method": "inl"} | settings | changes))
        if changes == {"sampling": "layer"}:
            contestants[f"PyG {name}"] = careful_pyg(trainer)
    if device == "cuda":
        contestants = {
            name: lambda turn, run=run: (run(turn), torch.cuda.synchronize()) for name, run in contestants.items()
        }
    return race(contestants, rounds, clock=time.process_time if (device, threads) == ("cpu", 1) else time.perf_counter)

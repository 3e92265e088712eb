"""Building a trainer without a run folder, and stepping it."""

import numpy as np
import torch

from inl_scale.config.run import Config
from inl_scale.engines.job import DirectChannel
from inl_scale.loader.plan import MicroBatch, step_count
from inl_scale.methods.table import resolve
from inl_scale.ops.collectives import Group
from inl_scale.training.events import EpochsDone
from inl_scale.training.job import TrainingJob
from inl_scale.training.setup import new_trainer
from inl_scale.training.sizes import settle


def trainer_for(store, group=None, **settings):
    config, schema = settle(store, resolve(Config.parse(settings)))
    return new_trainer(store, schema, config, group or Group())


def train_epoch(trainer, epoch):
    """An epoch's steps, with their sampling."""
    first_number = (epoch - 1) * step_count(len(trainer.context.nodes), trainer.config.batch_size)
    return list(trainer.train(trainer.plan(epoch, first_number), first_number))


def take_steps(trainer):
    return list(trainer.train(trainer.plan(1)[:3], 0))


def never_waits(store, device, **settings):
    trainer = trainer_for(store, Group(device=device), method="inl", environment_source="random", **settings)
    take_steps(trainer)
    plan = trainer.plan(1)[:3]  # it reads the environments from the device, once an epoch
    torch.cuda.set_sync_debug_mode("error")
    try:
        list(trainer.train(plan, 0))
    finally:
        torch.cuda.set_sync_debug_mode("default")


def batches_by_environment(trainer, step):
    """A step's seeds as the batches that PyG would sample."""
    environments = sorted({micro.environment for micro in step})
    seeds = [np.concatenate([micro.seeds for micro in step if micro.environment == each]) for each in environments]
    plan = [MicroBatch(own, micro.key) for own, micro in zip(seeds, step)]
    return [blocks for _, blocks in trainer.loader.blocks(plan)]


def trained_by_the_core(store, **settings):
    """Return the lines of `metrics.jsonl` of a whole run, which needs no application and writes no file."""
    config, schema = settle(store, resolve(Config.parse(settings)))
    events = []
    TrainingJob(schema, config)(store, Group(), DirectChannel(events.append))
    return [event for event in events if isinstance(event, EpochsDone)][-1].history

"""The measurements behind docs/performance.md. Each returns plain figures."""

import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import inl_scale
from benchmarks import steps
from benchmarks.common import PROTEINS, ROOT, WORK, race, trainer_for
from inl_scale.commands.run_folder import read_history
from inl_scale.graph.store import Store
from inl_scale.inference.saved import SavedModel
from inl_scale.ops import kernels, thin_kernel
from inl_scale.ops.memory import reuse_freed_memory

LEARNING = {"lr": 0.003, "weight_decay": 0.0, "penalty": 1.0}  # as in launch/proteins.yaml


def one_thread():
    torch.set_num_threads(1)
    reuse_freed_memory()


def proteins_steps(store):
    variants = {"K = 2": {"environments": 2}, "K = 8": {"environments": 8}, "ego mask": {"mask_network": "ego"}}
    variants |= {
        "recompute": {"recompute": True},
        "gat": {"backbone": "gat"},
        "gat erm": {"backbone": "gat", "method": "erm"},
    }
    return steps.measure(store, PROTEINS, variants, rounds=9)


def twitch_steps(store):
    return steps.measure(store, PROTEINS | {"hidden": 32}, {}, rounds=25)


class _Profile(TorchDispatchMode):
    """Seconds by the kind of work, and the multiply-adds of dense products, fused or not."""

    def __init__(self):
        super().__init__()
        self.figures = Counter()

    def timed(self, kind, function, multiply_adds=lambda *arguments: 0):
        def call(*arguments, **keywords):
            started = time.process_time()
            result = function(*arguments, **keywords)
            self.figures.update({kind: time.process_time() - started, "multiply_adds": multiply_adds(*arguments)})
            return result

        return call

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if function.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.addmm):
            function = self.timed("dense", function, lambda *matrices: matrices[-2].numel() * matrices[-1].shape[1])
        return function(*arguments, **(keywords or {}))

    def of(self, run):
        def forward(tiles, gate, mode, w, g, u, *rest):
            return u.size * tiles.width

        def backward(tiles, gate, w, g, u, matrix, by_v, by_matrix, scratch):
            return (by_v.size + u.size * bool(len(by_matrix))) * tiles.width

        with ExitStack() as stack:
            for module, name, kind, *count in (
                (thin_kernel, "by_rows_and_weights", "fused", forward),
                (thin_kernel, "by_inputs_and_matrix", "fused", backward),
                (kernels, "accumulate", "sparse"),
                (kernels, "row_products", "sparse"),
            ):
                stack.enter_context(patch.object(module, name, self.timed(kind, getattr(module, name), *count)))
            with self:
                run()
        return self.figures


def step_profile(store):
    one_thread()
    cases = {
        "erm": {"method": "erm"},
        "inl, no edge mask": {"method": "inl", "edge_mask": False},
        "inl": {"method": "inl"},
    }
    runs = {name: steps.ours(store, None, **PROTEINS, **case)[1] for name, case in cases.items()}
    figures = {name: {"step": seconds} for name, seconds in race(runs, 9).items()}
    for name, run in runs.items():
        turns = [_Profile().of(partial(run, turn)) for turn in range(5)]
        figures[name] |= {kind: statistics.median(turn[kind] for turn in turns) for kind in turns[0]}
    return figures


def samplers(store, peers):
    """`peers` maps pyg-lib and dgl to a Python that has them. Ours is timed just before and after each."""
    one_thread()
    context = trainer_for(store, method="erm", **PROTEINS).context
    view = context.view
    batches = np.random.default_rng(0).permutation(context.nodes)[: 30 * 1024].reshape(-1, 1024)

    def ours():
        return race(
            {"": lambda turn: context.ego_graphs.sampler(torch.from_numpy(batches[turn]), turn)},
            len(batches),
            warm=False,
        )[""]

    with tempfile.TemporaryDirectory() as folder:
        indices = torch.cat([view.incoming(chunk)[1].int() for chunk in view.chunks(view.all_nodes())])
        graph = Path(folder) / "graph.npz"
        np.savez(
            graph, indptr=np.r_[0, view.degree.cumsum(0)], indices=indices, batches=batches, fanout=PROTEINS["fanout"]
        )
        own = [ours()]
        seconds = {}
        for name, python in peers.items():
            output = subprocess.check_output([python, ROOT / "benchmarks" / "peer_sampler.py", name, graph], text=True)
            seconds[name] = float(output.split()[-1])
            own.append(ours())
    return seconds | {"ours": statistics.median(own)}


def whole_run(path, method):
    """One epoch through `train`, with validation, checkpoints and final scores."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        inl_scale.train(path, folder, method=method, epochs=1, cpus_per_worker=1, quiet=True, **PROTEINS, **LEARNING)
        return {"run": time.process_time() - started}


def some_steps(path, settings, count=20):
    """The refresh of an epoch and `count` of its steps, with their sampling."""
    one_thread()
    trainer = trainer_for(Store(path), **(PROTEINS | settings))
    started = time.process_time()
    trainer.refresh(1)
    refresh = time.process_time() - started
    plan = trainer.plan(1)
    stream = zip(plan[:count], trainer.context.ego_graphs.own_steps(plan[:count]))
    marks = [time.process_time()]
    for step, parts in stream:
        if not trainer.take_step(step, parts).isfinite().all():
            raise ArithmeticError(f"{settings} gave a loss that is not finite")
        marks.append(time.process_time())
    step = statistics.mean(np.diff(marks[1:]))  # the first also loads the kernels
    epoch = refresh + step * len(plan)
    (WORK / "model.safetensors").write_bytes(SavedModel(trainer.model, False, False, "", None).to_bytes())
    return {"step": step, "refresh": refresh, "epoch": epoch, "per_node": epoch / len(trainer.context.nodes)}


def prediction(path):
    """Of every node, by the model that `some_steps` last left."""
    started = time.process_time()
    inl_scale.predict(WORK / "model.safetensors", path, WORK / "predictions.parquet", cpus_per_worker=1).unlink()
    return {"seconds": time.process_time() - started}


def start_up(store):
    command = [sys.executable, "-m", "inl_scale", "--help"]
    seconds = race(
        {"open": lambda _: Store(store.path), "help": lambda _: subprocess.check_output(command)},
        5,
        clock=time.perf_counter,
    )
    return seconds | {"bytes": sum(file.stat().st_size for file in store.path.iterdir())}


def learning(store):
    with tempfile.TemporaryDirectory() as folder:
        inl_scale.train(store.path, folder, method="inl", epochs=2, workers=2, **PROTEINS, **LEARNING)
        return read_history(Path(folder))


def busy_rate(_):
    one_thread()
    x = torch.randn(6000, 256)
    weight = torch.randn(256, 32)
    started = time.perf_counter()
    done = 0
    while time.perf_counter() - started < 2:
        done += len((x @ weight) @ weight.T)
    return done


def two_cores():
    """What two processes that never talk achieve over one: the most that two workers could."""
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        rates = [[sum(pool.map(busy_rate, range(count))) for count in (2, 1)] for _ in range(4)]
    return statistics.median(two / one for two, one in rates[1:])

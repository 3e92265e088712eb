"""The measurements behind docs/performance.md. Each returns plain figures."""

import compileall
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import inl_scale
from benchmarks import steps
from benchmarks.common import PROTEINS, ROOT, WORK, race
from harness.trainers import trainer_for
from inl_scale.apps.commands.run_folder import read_history
from inl_scale.apps.commands.train import run_training
from inl_scale.config.run import Config
from inl_scale.config.training import Budget
from inl_scale.graph.store import Store
from inl_scale.inference.saved import SavedModel
from inl_scale.ops import kernels
from inl_scale.ops import thin_layer as thin_kernel
from inl_scale.ops.memory import reuse_freed_memory

LEARNING = {"lr": 0.003, "weight_decay": 0.0}  # as in launch/proteins.yaml


def one_thread():
    torch.set_num_threads(1)
    reuse_freed_memory()


def proteins_steps(store):
    variants = {"K = 2": {"environments": 2}, "K = 8": {"environments": 8}, "ego mask": {"mask_network": "ego"}}
    variants |= {"recompute": {"recompute": True}, "inl, layer": {"sampling": "layer"}}
    variants |= {"erm, layer": {"sampling": "layer", "method": "erm"}}
    return steps.measure(store, PROTEINS, variants, rounds=5)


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
        self.figures["calls"] += not function.is_view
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
        "inl, layer": {"method": "inl", "sampling": "layer"},
    }
    runs = {name: steps.ours(store, None, **PROTEINS, **case)[1] for name, case in cases.items()}
    figures = {name: {"step": seconds} for name, seconds in race(runs, 5).items()}
    for name, run in runs.items():
        turns = [_Profile().of(partial(run, turn)) for turn in range(5)]
        figures[name] |= {kind: statistics.median(turn[kind] for turn in turns) for kind in turns[0]}
    return figures


def samplers(store, peers):
    """`peers` maps pyg-lib and dgl to a Python that has them. Ours are timed just before and after each.

    A sampler draws 1,024 seeds at once. The `batches` are a step's micro-batches, with their features and weights.
    """
    one_thread()
    trainers = {
        sampling: trainer_for(store, method="inl", environment_source="random", sampling=sampling, **PROTEINS)
        for sampling in ("uniform", "layer")
    }
    context = trainers["uniform"].context
    view = context.view
    batches = np.random.default_rng(0).permutation(context.nodes)[: 20 * 1024].reshape(-1, 1024)
    plan = trainers["uniform"].plan(1)
    calls = {}
    for name, trainer in trainers.items():
        loader = trainer.context.loader
        calls[name] = lambda turn, loader=loader: loader.node_sampler.sample(torch.from_numpy(batches[turn]), turn)
        calls[f"{name} batches"] = lambda turn, loader=loader: list(loader.by_environment(plan[turn : turn + 1]))

    with tempfile.TemporaryDirectory() as folder:
        indices = torch.cat([view.incoming(chunk)[1].int() for chunk in view.chunks(view.all_nodes())])
        graph = Path(folder) / "graph.npz"
        indptr = np.r_[0, view.degree.cumsum(0)]
        np.savez(graph, indptr=indptr, indices=indices, batches=batches, fanout=PROTEINS["fanout"])
        own = [race(calls, len(batches), warm=False)]
        seconds = {}
        command = [peers["pyg-lib"], "-m", "benchmarks.peer_loader", graph]
        seconds |= json.loads(subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1])
        for name, python in peers.items():
            output = subprocess.check_output([python, ROOT / "benchmarks" / "peer_sampler.py", name, graph], text=True)
            seconds[name] = float(output.split()[-1])
            own.append(race(calls, len(batches), warm=False))
    return seconds | {name: statistics.median(turn[name] for turn in own) for name in calls}


def _curve(path, settings):
    """The training time so far and the validation score, after each epoch."""
    with tempfile.TemporaryDirectory() as folder, patch("time.perf_counter", time.process_time):
        run_training(Store(path), Path(folder), Config.parse(settings), False, Budget(splits=("valid",)))
        history = read_history(Path(folder))
    return np.cumsum([line["train_seconds"] for line in history]), np.array([line["valid"] for line in history])


def time_to_score(path, epochs=3):
    """Training seconds until validation is within 0.005 of the best that the exact method has in so many epochs."""
    settings = PROTEINS | LEARNING | {"method": "inl", "epochs": epochs, "quiet": True, "cpus_per_worker": 1}
    curves = {name: _curve(path, settings | own) for name, own in (("exact", {"penalty_every": 1}), ("default", {}))}
    score = curves["exact"][1].max() - 0.005
    seconds = {name: spent[valid >= score][:1].tolist() for name, (spent, valid) in curves.items()}
    return {"score": score, "curves": {name: valid.tolist() for name, (_, valid) in curves.items()}} | seconds


def whole_runs(path, epochs=10):
    """CPU seconds from the store to the final scores, with the guard and every epoch's validation."""
    settings = PROTEINS | LEARNING | {"epochs": epochs, "patience": 0, "quiet": True, "cpus_per_worker": 1}
    seconds = {}
    for method in ("erm", "inl"):
        with tempfile.TemporaryDirectory() as folder:
            started = time.process_time()
            inl_scale.train(path, folder, method=method, **settings)
            seconds[method] = time.process_time() - started
    return seconds


def device_calls(path):
    output = subprocess.check_output([sys.executable, "-m", "benchmarks.device_calls", path], cwd=ROOT, text=True)
    return json.loads(output.splitlines()[-1])


def some_steps(path, settings, count=20):
    """The refresh of an epoch and `count` of its steps, with their sampling."""
    one_thread()
    trainer = trainer_for(Store(path), **(PROTEINS | settings))
    started = time.process_time()
    trainer.refresh(1)
    refresh = time.process_time() - started
    plan = trainer.plan(1)
    marks = [time.process_time()]
    for figures in trainer.train(plan[:count], 0):
        if not figures.isfinite().all():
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


def start_up():
    """Wall-clock seconds of whole commands on a small graph."""
    compileall.compile_dir(ROOT / "inl_scale", quiet=1)  # as pip has done for torch
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store = inl_scale.generate("shift", folder / "store")
        run = inl_scale.train(store, folder / "run", method="erm", epochs=1, quiet=True).path

        def python(*words):
            subprocess.run([sys.executable, *map(str, words)], capture_output=True, check=True)

        train = ("-m", "inl_scale", "train", store, "--method", "erm", "--epochs", 1, "--workers", 2)
        commands = {
            "torch": lambda _: python("-c", "import torch"),
            "predict": lambda _: python("-m", "inl_scale", "predict", run, store, "--out", folder / "p.csv"),
            "ray": lambda turn: python(*train, "--out", folder / f"ray {turn}"),
        }
        return race(commands, 3, warm=False, clock=time.perf_counter)

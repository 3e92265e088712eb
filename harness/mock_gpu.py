"""A GPU in name only: tensors stay on the CPU, their storage is marked, and each operation is held to CUDA's rules.

It patches torch for good, so it needs a process of its own: python -m harness.mock_gpu JOBS.json
Under torchrun it has two unlike cards, which talk through gloo.
It cannot show that CUDA's kernels give the right numbers, or how fast they are.
"""

import json
import os
import sys
import threading
import traceback
from contextlib import nullcontext
from functools import wraps
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import inl_scale
import inl_scale.engines.job
from inl_scale.models.predictor import Predictor
from inl_scale.ops.collectives import Group
from inl_scale.training.loop import Trainer

RANK = int(os.environ.get("RANK", 0))
GPU = torch.device("cuda", RANK)
MEMORY_BY_RANK = (80 << 30, 1 << 16)  # no graph fits the second card
FACTORIES = ("arange", "as_tensor", "empty", "eye", "full", "ones", "rand", "randint", "randn", "tensor", "zeros")
MAY_MIX = {"copy_", "set_", "_fused_adam_", "_foreach_add_", "_has_compatible_shallow_copy_type"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
READ_BY_THE_HOST = {
    "_local_scalar_dense",
    "_unique2",
    "bincount",
    "equal",
    "masked_select",
    "nonzero",
    "unique_consecutive",
}

findings = set()
stepping = threading.local()


def report(kind):
    ours = [frame for frame in traceback.extract_stack() if "/inl_scale/" in frame.filename]
    findings.add((kind, f"{ours[-1].filename.split('/inl_scale/')[-1]}:{ours[-1].lineno}" if ours else "elsewhere"))


def report_in_a_step(kind):
    if getattr(stepping, "now", False):
        report(kind)


def storage_of(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        return (tensor if tensor.layout == torch.strided else tensor.values()).untyped_storage()


def is_on_gpu(tensor):
    return getattr(storage_of(tensor), "on_gpu", False)


def placed(tensor, on_gpu):
    storage_of(tensor).on_gpu = on_gpu
    return tensor


def names_gpu(value):
    return isinstance(value, str | torch.device) and torch.device(value).type == "cuda"


class Rules(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        name = function.overloadpacket.__name__
        inputs = [each for each in tree_leaves((arguments, keywords)) if torch.is_tensor(each)]
        uses_gpu = any(map(is_on_gpu, inputs))
        # Some derivatives make zeros on their gradient's device, which torch's own code takes for the CPU.
        uses_gpu |= name == "zeros" and torch._C._current_graph_task_id() >= 0 and getattr(stepping, "now", False)
        in_place = name.endswith("_") and not name.endswith("__")
        if uses_gpu and name not in MAY_MIX:
            self.check(name, arguments, keywords or {}, inputs, in_place)
        result = function(*arguments, **(keywords or {}))
        for each in filter(torch.is_tensor, tree_leaves(result) if uses_gpu and not in_place else []):
            placed(each, True)
        return result

    def check(self, name, arguments, keywords, inputs, in_place):
        if name in INDEXING:
            indices = [each for each in arguments[1] if each is not None]
            if any(each.dtype == torch.bool or not is_on_gpu(each) for each in indices):
                report_in_a_step("host wait")
            inputs = [arguments[0], *arguments[2:3]]  # an index may come from the host
        if any(each.dim() and not is_on_gpu(each) for each in inputs) or (in_place and not is_on_gpu(inputs[0])):
            report("mixed devices")
        if name in READ_BY_THE_HOST or (name == "repeat_interleave" and "output_size" not in keywords):
            report_in_a_step("host wait")
        if name == "sort":
            report_in_a_step("sort")
        if name in ("addmm", "bmm", "dot", "mm", "mv") and not inputs[0].is_floating_point():
            report("product of integers")


def patch(owner, name):
    """Decorates a replacement, whose first argument is the original."""
    original = getattr(owner, name)
    return lambda replacement: setattr(
        owner, name, wraps(original)(lambda *arguments, **keywords: replacement(original, *arguments, **keywords))
    )


def patch_tensors():
    def device(tensor):
        """torch's own code must go on seeing the CPU."""
        is_asked_by_us = sys._getframe(1).f_globals["__name__"].startswith("inl_scale")
        return GPU if is_asked_by_us and is_on_gpu(tensor) else torch._C.TensorBase.device.__get__(tensor)

    torch.Tensor.device = property(device)
    torch.Tensor.is_cpu = property(lambda tensor: not is_on_gpu(tensor))
    torch.Tensor.cpu = lambda tensor: tensor.to("cpu")

    @patch(torch.Tensor, "to")
    def _(to, tensor, *arguments, **keywords):
        target = next(
            (each for each in (*arguments, *keywords.values()) if not isinstance(each, torch.dtype | bool)), None
        )
        on_gpu = (
            is_on_gpu(tensor if target is None else target)
            if not isinstance(target, str | torch.device)
            else names_gpu(target)
        )
        if on_gpu != is_on_gpu(tensor) and not (on_gpu and getattr(tensor, "pinned", False)):
            report_in_a_step("host wait")
        arguments = ["cpu" if names_gpu(each) else each for each in arguments]
        result = to(tensor, *arguments, **{name: "cpu" if names_gpu(each) else each for name, each in keywords.items()})
        return result if on_gpu == is_on_gpu(result) else placed(result.clone(), on_gpu)

    @patch(torch.Tensor, "pin_memory")
    def _(pin, tensor):
        if is_on_gpu(tensor):
            report("mixed devices")
        copy = tensor.clone()
        copy.pinned = True
        return copy

    @patch(torch.Tensor, "numpy")
    def _(numpy, tensor, **keywords):
        if is_on_gpu(tensor):
            report("mixed devices")
        return numpy(tensor, **keywords)

    @patch(torch.Tensor, "tolist")
    def _(tolist, tensor):
        if is_on_gpu(tensor):
            report_in_a_step("host wait")
        return tolist(tensor)

    @patch(torch.Tensor, "new_tensor")
    def _(new_tensor, like, *arguments, **keywords):
        return placed(new_tensor(like, *arguments, **keywords), is_on_gpu(like))


def patch_the_rest():
    def make(factory, *arguments, **keywords):
        if not names_gpu(keywords.get("device")):
            return factory(*arguments, **keywords)
        return placed(factory(*arguments, **keywords | {"device": "cpu"}).clone(), True)

    for name in FACTORIES:
        patch(torch, name)(make)

    @patch(torch, "sparse_csr_tensor")
    def _(csr, *arguments, **keywords):
        with torch._C._DisableTorchDispatch():
            try:
                csr(*arguments, check_invariants=True)
            except RuntimeError:
                report("invalid CSR")
        return csr(*arguments, **keywords)

    @patch(Group, "sum_")
    def _(sum_, group, tensor):
        if group.device == GPU and not (is_on_gpu(tensor) and tensor.is_contiguous()):
            report("NCCL would refuse it")
        return sum_(group, tensor)

    @patch(torch.distributed.GradBucket, "buffer")
    def _(buffer, bucket):
        """DDP allocates its buckets beside the parameters, where the mock cannot see it."""
        return placed(buffer(bucket), True)

    @patch(Trainer, "take_step")
    def _(take_step, *arguments):
        stepping.now = True
        try:
            return take_step(*arguments)
        finally:
            stepping.now = False

    @patch(Predictor, "classify")
    def _(classify, model, embedding, *labels):
        if not is_on_gpu(embedding):
            report("scored on the host")
        return classify(model, embedding, *labels)

    @patch(torch.cuda, "set_device")
    def _(set_device, device):
        if threading.current_thread() is not threading.main_thread():  # the loader's
            torch._C._push_on_torch_dispatch_stack(Rules())

    autocast = torch.autocast
    torch.autocast = lambda _, *arguments, **keywords: autocast("cpu", *arguments, **keywords)
    patch(torch.random, "fork_rng")(lambda fork, *arguments, **keywords: fork([]))
    torch.cuda.manual_seed = lambda seed: None
    torch.cuda.get_device_properties = lambda device: SimpleNamespace(total_memory=MEMORY_BY_RANK[RANK])
    torch.cuda.device = lambda device: nullcontext()
    inl_scale.engines.job.usable_gpus = lambda: len(MEMORY_BY_RANK)


def run_pygs_recipe():
    """PyG's multi-GPU example moves only the features and the labels to the GPU."""
    torch.manual_seed(0)
    data = Data(x=torch.randn(300, 4), y=torch.arange(300) % 3, edge_index=torch.randint(300, (2, 900)))
    loader = inl_scale.NeighborLoader(data.to(GPU, "x", "y"), [3, 3], batch_size=100, distributed=True)
    model = inl_scale.Masked(GraphSAGE(4, 8, 2, 3), 4).to(GPU)
    inl_scale.Corrections(loader, model)
    inl_scale.ModularityEnvironments(4).refresh(loader, model)
    for batch in loader:
        losses = model(batch.x, batch.edge_index.to(GPU))[: batch.batch_size, 0].square()
        inl_scale.mean_risk(losses, batch.env[: batch.batch_size])


def run_job(job):
    inl_scale.train(**job, device="cuda")
    same = {name: job.get(name) for name in ("resident", "model")}
    inl_scale.predict(job["out"], job["data"], f"{job['out']}.parquet", device="cuda", **same)


def main(jobs):

    patch_tensors()
    patch_the_rest()
    found = {}
    with Rules():
        for name, job in jobs.items():
            findings.clear()
            try:
                run_job(job) if job else run_pygs_recipe()
            except Exception:
                findings.add(("error", traceback.format_exc()))
            found[name] = sorted(findings)
        findings.clear()
        stepping.now = True
        (torch.ones(2, device=GPU) + torch.ones(2)).sum().item()
        torch.sparse_csr_tensor(torch.tensor([0, 2]), torch.tensor([0, 0]), torch.ones(2), (1, 2))
        found["planted faults"] = sorted(findings)
    return found


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.with_suffix(f".found{RANK}").write_text(json.dumps(main(json.loads(file.read_text()))))

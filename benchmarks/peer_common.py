"""What the PyG and DGL peers share. Each runs in an environment of its own, without inl_scale."""

import ctypes
import json
import statistics
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
from torch.nn import functional

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
DROPPED_BYTES = 51  # of 256, so a dropout of 0.2
CHUNK = 2048  # nodes that inference computes at once
WARM_STEPS = 2


def read_job():
    """Return the settings that the driver wrote, with the graph's arrays as tensors."""
    folder = Path(sys.argv[1])
    arrays = {path.stem: torch.from_numpy(np.load(path)) for path in folder.glob("*.npy")}
    job = SimpleNamespace(**json.loads(sys.argv[2]), **arrays)
    job.x = job.x.bfloat16() if job.precision == "bfloat16" else job.x
    return job


def use_fastest_products():
    """Route float32 products through oneDNN if that is faster than MKL here, and loses no precision."""
    left, right = torch.rand(8192, 256), torch.rand(256, 256)
    exact = left.double() @ right.double()
    seconds = {}
    for setting in ("highest", "medium"):
        torch.set_float32_matmul_precision(setting)
        if torch.allclose((left @ right).double(), exact, rtol=1e-5):
            seconds[setting] = min(cpu_seconds(lambda: left @ right) for _ in range(5))
    torch.set_float32_matmul_precision(min(seconds, key=seconds.get))


def cpu_seconds(function):
    started = time.process_time()
    function()
    return time.process_time() - started


class Network(nn.Module):
    """The peer's convolutions, each on a bipartite block, with the dropout and the head of our `sage`."""

    def __init__(self, job, convolution):
        super().__init__()
        widths = [job.x.shape[1]] + [job.hidden] * (len(job.fanout) - 1)
        self.convolutions = nn.ModuleList(convolution(width, job.hidden) for width in widths)
        self.head = nn.ModuleList([nn.Linear(job.hidden, job.hidden), nn.Linear(job.hidden, job.outputs)])

    def activate(self, h):
        """Apply ReLU, and dropout from random bytes, which is several times as fast as torch's."""
        h = h.relu_()
        if not self.training:
            return h
        words = torch.empty(h.numel() // 8, dtype=torch.int64).random_(-(2**63), None)
        scale = (words.view(torch.uint8) >= DROPPED_BYTES).to(h.dtype).mul_(256 / (256 - DROPPED_BYTES))
        return h * scale.view_as(h)

    def logits(self, h):
        return self.head[1](self.activate(self.head[0](h)))

    def forward(self, h, blocks):
        for convolution, block in zip(self.convolutions, blocks):
            h = self.activate(convolution(h, block))
        return self.logits(h)

    @torch.inference_mode()
    def infer(self, h):
        """Return every node's logits, layer by layer."""
        for convolution in self.convolutions:
            h = convolution.on_every_node(h)
        return torch.cat([self.logits(chunk) for chunk in h.split(CHUNK)])


def report(job, convolution, samplers):
    """Print the CPU seconds of a step with its sampling, by the fastest sampler, and of inference."""
    torch.set_num_threads(1)
    for threshold in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):  # so that no step has to fault its memory in again
        ctypes.CDLL(None).mallopt(threshold, 2**31 - 1)
    use_fastest_products()
    network = Network(job, convolution)
    optimizer = torch.optim.Adam(network.parameters(), 0.003)
    loss_of = functional.binary_cross_entropy_with_logits if job.y.dim() == 2 else functional.cross_entropy
    autocast = torch.autocast("cpu", torch.bfloat16, job.precision == "bfloat16")

    def step(sample):
        seeds = job.training_nodes[torch.randperm(len(job.training_nodes))[: job.batch_size]]
        nodes, blocks = sample(seeds)
        optimizer.zero_grad()
        with autocast:
            loss = loss_of(network(job.x.index_select(0, nodes), blocks), job.y[seeds])
        loss.backward()
        optimizer.step()

    def step_seconds(sample):
        seconds = [cpu_seconds(lambda: step(sample)) for _ in range(WARM_STEPS + job.steps)]
        return statistics.median(seconds[WARM_STEPS:])

    found = {"step": min(map(step_seconds, samplers))}
    with autocast:
        found["inference"] = cpu_seconds(lambda: network.eval().infer(job.x))
    print(json.dumps(found))

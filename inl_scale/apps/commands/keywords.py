"""The verbs' keyword arguments. `python -m docs.settings` writes this from the settings."""

# fmt: off
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict


class Running(TypedDict, total=False):
    model: Callable[..., Any] | str | None
    """Your own network, as package.module:function."""
    plugins: Sequence[str] | str
    """Modules to import first, which register backbones or methods."""
    workers: int
    """DDP workers; 1 runs in-process unless RAY_ADDRESS is set (default: 1)."""
    min_workers: int | None
    """Go on with as few as this many workers when nodes are lost."""
    device: Literal["auto", "cpu", "cuda"]
    """Where to compute (default: auto)."""
    cpus_per_worker: int | None
    """Threads of a worker (default: its share of the machine)."""
    gpus_per_worker: float
    """GPUs that Ray reserves for a CUDA worker (default: 1)."""
    resident: bool | None
    """Keep the graph on the GPU (default: when it fits)."""
    deterministic: bool
    """On a GPU, repeat a run to the last bit, which is slower (default: off)."""
    share_features: bool | None
    """Shard a URI's features over a Ray cluster's hosts (default: when they do not fit one)."""
    max_failures: int
    """Times that Ray restarts the workers after a loss (default: 3)."""
    wait_for_workers: float
    """Seconds to wait for a cluster that autoscales (default: 0)."""
    storage: str | PathLike[str] | None
    """Shared path or URI that keeps a copy of the run, to resume or predict from."""
    quiet: bool
    """Show no progress (default: off)."""


class Train(Running, total=False):
    epochs: int
    """Most passes over the training nodes (default: 100, or fewer past 200,000 training nodes)."""
    metric: Literal["accuracy", "roc-auc", "average-precision", "f1", "macro-f1", "r2", "mae", "rmse"] | None
    """Score for selection and results (default: by the task)."""
    shortcuts: Literal["auto", "keep", "remove"]
    """Where a shortcut is found: auto trains a model that uses it and one that does not; keep or remove trains one
    (default: auto)."""
    method: str
    """Erm, irm, vrex, groupdro, eerm, gil, inl, inl-plus, linear, trees, self-training (default: inl)."""
    start_from: str | PathLike[str] | None
    """Go on from the network of this run, by its folder or URI, with its settings."""
    seed: int
    """Seed of everything random (default: 0)."""
    task: Literal["regression"] | None
    """Take whole-number labels as quantities, not as classes."""
    positive: str | None
    """The positive class of a binary task."""
    class_weight: Literal["none", "balanced"]
    """Weigh classes by their rarity (default: none)."""
    scaling: Literal["standard", "quantile"]
    """By mean and deviation, or by rank in training (default: standard)."""
    degree_features: Literal["relative", "all"] | None
    """Read a node's degree only relative to its neighbours', or as it is too."""
    directed: bool
    """Pass messages only from source to target (default: off)."""
    edge_summaries: bool | None
    """Make node features of the numeric edge columns and of repeated edges (default: if there are such columns)."""
    environments: int
    """K, the number of environments (default: 3)."""
    environment_source: str | None
    """Class-conditional, modularity, kmeans, known, random or single (default: the method's)."""
    objective: str | None
    """What to minimise (default: the method's)."""
    penalty: float | None
    """Lambda; eerm's beta; groupdro's step (default: the method's; see --penalty-share)."""
    even_shares: bool | None
    """Take the label priors of env out of the loss (default: in the robust model, where they differ)."""
    edge_mask: bool
    """Use the method's edge mask (default: on)."""
    feature_mask: bool
    """Use the method's feature mask (default: on)."""
    backbone: str
    """Ensemble, gcn, sage, gat, gcnii, gpr, residual, edge-gated or smoothed (default: ensemble)."""
    members: Sequence[str] | str
    """Members of the ensemble, such as linear,deep (default: by the data)."""
    hidden: int
    """Width of the network (default: by the data; 32 for a named backbone)."""
    layers: int | None
    """Rounds of message passing (default: 2; 10 for gcnii, gpr and smoothed; the hops for edge-gated)."""
    heads: int
    """Attention heads of gat (default: 4)."""
    dropout: float
    """Dropout rate (default: by the data; 0.2 for a named backbone)."""
    neighbour_labels: bool | None
    """Read the known labels around each node, never its own or a test node's (default: the ensemble does)."""
    dtype: Literal["float32", "float64"]
    """Type of the weights (default: float32)."""
    mask_network: Literal["precomputed", "ego", "own"]
    """What scores the edges (default: own; for a named backbone precomputed, if that table is under 1 GiB)."""
    mask_hidden: int
    """Width of the mask and clustering networks (default: 16; 32 for a named backbone)."""
    leaves: int
    """Most leaves of each of the boosted trees (default: 12)."""
    shrinkage: float
    """Weight of each of the boosted trees (default: 0.06)."""
    lr: float
    """Adam's learning rate (default: 0.005; 0.01 for a named backbone)."""
    weight_decay: float
    """L2 weight decay, against the loss of one label (default: by the data; 0.001 for a named backbone)."""
    optimizer: Callable[..., Any] | str | None
    """Package.module:name, from the parameter groups to your own optimiser."""
    scheduler: Callable[..., Any] | str | None
    """Package.module:name, from the optimiser to a scheduler of each epoch."""
    loss: Callable[..., Any] | str | None
    """Package.module:name, from logits and labels to a loss for each seed."""
    average_steps: int
    """Average the weights over about this many steps (default: by the data; 0 for a named backbone)."""
    precision: Literal["full", "tf32", "bfloat16"]
    """Faster products: tf32 on a GPU, and bfloat16 there or on a CPU that has it (default: full)."""
    recompute: bool
    """Run the forward pass twice, to hold one micro-batch at a time (default: off)."""
    compile: bool
    """Compile the fixed-shape step, and on a GPU replay it as a CUDA graph (default: off)."""
    transductive: bool
    """Let training see the features and edges of every node (default: off)."""
    batch_size: int
    """Seed nodes in a step, over all workers (default: by the data; 1024 for a named backbone)."""
    micro_batch: int
    """Most seed nodes sampled together (default: 256; on a small graph, up to half of a batch)."""
    fanout: Sequence[int] | int | str
    """Neighbours sampled at each hop; -1 takes all (default: 15,10; 25,10 for a named backbone)."""
    eval_fanout: Sequence[int] | int | str
    """Neighbours at each hop in validation and prediction (default: all in prediction)."""
    sampling: Literal["auto", "uniform", "layer", "latest"]
    """Layer: a batch's nodes tend to share neighbours, as suits a large, dense graph; latest: for rows with times
    (default: auto)."""
    sampler: Literal["compiled", "pyg-lib", "torch-sparse"]
    """Neighbour sampler (default: compiled)."""
    as_published: bool
    """Inl as in the paper, with no shortcut detector (default: off)."""
    penalty_share: float
    """With no --penalty, lambda adapts so that the penalty's gradient is this share of the risk's (default: 0.1)."""
    penalty_every: int | None
    """Take the penalty on every Nth step, at N times the weight (default: 8, or an epoch's steps)."""
    cluster_steps: int | None
    """Clustering steps in an epoch (default: 20 to 100 in the first, then one for 16 training steps)."""
    balance: float
    """Weight of the term that keeps clusters filled; 0 is the paper's loss (default: 0.5)."""
    keep_edges: float
    """Share of the edges that gil keeps (default: 0.7)."""
    flips: int
    """Edge flips that an eerm editor draws for a node (default: 5)."""
    editor_steps: int
    """Steps of eerm's editors before each step of the model (default: 1)."""
    editor_lr: float
    """Learning rate of eerm's editors (default: 0.005)."""
    patience: int
    """Stop after this many epochs with no gain; 0: never (default: by the data; 20 for a named backbone)."""
    checkpoint_epochs: int
    """Epochs between checkpoints (default: 1)."""
    checkpoint_seconds: float
    """Seconds between checkpoints within an epoch (default: 600)."""
    keep_checkpoints: int
    """Checkpoints to keep (default: 3)."""


class Auto(Running, total=False):
    minutes: float | None
    """Stop by then, with the best so far (default: no limit, and repeatable)."""
    transductive: bool
    """Use the features and edges of every node, and try adapting to them (default: off)."""
    metric: Literal["accuracy", "roc-auc", "average-precision", "f1", "macro-f1", "r2", "mae", "rmse"] | None
    """Score for selection and results (default: by the task)."""
    shortcuts: Literal["auto", "keep", "remove"]
    """Where a shortcut is found: auto keeps a robust model too; keep or remove keeps one (default: auto)."""
    start_from: str | PathLike[str] | None
    """Keep this run's choice of candidates, and train them on DATA."""
    seed: int
    """Seed of everything random (default: 0)."""
    task: Literal["regression"] | None
    """Take whole-number labels as quantities, not as classes."""
    positive: str | None
    """The positive class of a binary task."""
    class_weight: Literal["none", "balanced"]
    """Weigh classes by their rarity (default: none)."""
    directed: bool
    """Pass messages only from source to target (default: off)."""
    edge_summaries: bool | None
    """Make node features of the numeric edge columns and of repeated edges (default: if there are such columns)."""


class Predict(Running, total=False):
    escape: bool
    """Put an apostrophe before CSV cells that a spreadsheet would run as formulas (default: on)."""
    recommend: int | None
    """Of links: this many targets for each source, the likeliest first."""
    new: bool
    """With --recommend: leave out a source's earlier partners, in either direction (default: off)."""
    eval_fanout: Sequence[int] | int | str
    """Neighbours at each hop; -1 takes all (default: as trained)."""
    precision: Literal["full", "bfloat16"]
    """On a CPU, bfloat16 holds layers' tables in half the memory, and is faster (default: full)."""
    embeddings: str | PathLike[str] | None
    """Also write each node's embedding to this file, or beside parts, to this folder/ or URI."""
    nodes: Sequence[str] | str
    """Ids of the only nodes to predict."""
    split: str | None
    """The only split to predict."""
    threshold: float | None
    """Flag a node from this probability up (default: chosen on validation)."""
    top: int | None
    """Flag just this many nodes, the likeliest first."""
    shortcuts: Literal["auto", "keep", "remove"]
    """In a run with two models: auto lets the data choose; keep uses the ordinary one, and remove the robust one
    (default: auto)."""


class Evaluate(Running, total=False):
    recommend: int | None
    """Of links: this many targets for each source, the likeliest first."""
    new: bool
    """With --recommend: leave out a source's earlier partners, in either direction (default: off)."""
    eval_fanout: Sequence[int] | int | str
    """Neighbours at each hop; -1 takes all (default: as trained)."""
    precision: Literal["full", "bfloat16"]
    """On a CPU, bfloat16 holds layers' tables in half the memory, and is faster (default: full)."""
    metric: Literal["accuracy", "roc-auc", "average-precision", "f1", "macro-f1", "r2", "mae", "rmse"] | None
    """The score to give (default: the model's)."""
    shortcuts: Literal["auto", "keep", "remove"]
    """In a run with two models: auto lets the data choose; keep uses the ordinary one, and remove the robust one
    (default: auto)."""


class Compare(Train, total=False):
    escape: bool
    """Put an apostrophe before CSV cells that a spreadsheet would run as formulas (default: on)."""
    methods: Sequence[str] | str
    """Methods to compare; erm is always one (default: erm,inl)."""
    seeds: int
    """Fresh seeds that each method's chosen settings run on (default: 5)."""
    trials: int
    """Settings that each method may try; the first is its defaults (default: 8)."""


class Benchmark(TypedDict, total=False):
    steps: int
    """Steps to time at each count (default: 48)."""
    fixed_batch: bool
    """Share --batch-size among the workers, in place of giving it to each (default: off)."""
    workers: Sequence[int] | int | str
    """The counts of workers to time (default: 1,2)."""
    device: Literal["auto", "cpu", "cuda"]
    """Where to compute (default: auto)."""
    epochs: int
    """Most passes over the training nodes (default: 100, or fewer past 200,000 training nodes)."""
    metric: Literal["accuracy", "roc-auc", "average-precision", "f1", "macro-f1", "r2", "mae", "rmse"] | None
    """Score for selection and results (default: by the task)."""
    shortcuts: Literal["auto", "keep", "remove"]
    """Where a shortcut is found: auto trains a model that uses it and one that does not; keep or remove trains one
    (default: auto)."""
    method: str
    """Erm, irm, vrex, groupdro, eerm, gil, inl, inl-plus, linear, trees, self-training (default: inl)."""
    model: Callable[..., Any] | str | None
    """Your own network, as package.module:function."""
    start_from: str | PathLike[str] | None
    """Go on from the network of this run, by its folder or URI, with its settings."""
    storage: str | PathLike[str] | None
    """Shared path or URI that keeps a copy of the run, to resume or predict from."""
    seed: int
    """Seed of everything random (default: 0)."""
    task: Literal["regression"] | None
    """Take whole-number labels as quantities, not as classes."""
    positive: str | None
    """The positive class of a binary task."""
    class_weight: Literal["none", "balanced"]
    """Weigh classes by their rarity (default: none)."""
    scaling: Literal["standard", "quantile"]
    """By mean and deviation, or by rank in training (default: standard)."""
    degree_features: Literal["relative", "all"] | None
    """Read a node's degree only relative to its neighbours', or as it is too."""
    directed: bool
    """Pass messages only from source to target (default: off)."""
    edge_summaries: bool | None
    """Make node features of the numeric edge columns and of repeated edges (default: if there are such columns)."""
    environments: int
    """K, the number of environments (default: 3)."""
    environment_source: str | None
    """Class-conditional, modularity, kmeans, known, random or single (default: the method's)."""
    objective: str | None
    """What to minimise (default: the method's)."""
    penalty: float | None
    """Lambda; eerm's beta; groupdro's step (default: the method's; see --penalty-share)."""
    even_shares: bool | None
    """Take the label priors of env out of the loss (default: in the robust model, where they differ)."""
    edge_mask: bool
    """Use the method's edge mask (default: on)."""
    feature_mask: bool
    """Use the method's feature mask (default: on)."""
    backbone: str
    """Ensemble, gcn, sage, gat, gcnii, gpr, residual, edge-gated or smoothed (default: ensemble)."""
    members: Sequence[str] | str
    """Members of the ensemble, such as linear,deep (default: by the data)."""
    hidden: int
    """Width of the network (default: by the data; 32 for a named backbone)."""
    layers: int | None
    """Rounds of message passing (default: 2; 10 for gcnii, gpr and smoothed; the hops for edge-gated)."""
    heads: int
    """Attention heads of gat (default: 4)."""
    dropout: float
    """Dropout rate (default: by the data; 0.2 for a named backbone)."""
    neighbour_labels: bool | None
    """Read the known labels around each node, never its own or a test node's (default: the ensemble does)."""
    dtype: Literal["float32", "float64"]
    """Type of the weights (default: float32)."""
    mask_network: Literal["precomputed", "ego", "own"]
    """What scores the edges (default: own; for a named backbone precomputed, if that table is under 1 GiB)."""
    mask_hidden: int
    """Width of the mask and clustering networks (default: 16; 32 for a named backbone)."""
    leaves: int
    """Most leaves of each of the boosted trees (default: 12)."""
    shrinkage: float
    """Weight of each of the boosted trees (default: 0.06)."""
    lr: float
    """Adam's learning rate (default: 0.005; 0.01 for a named backbone)."""
    weight_decay: float
    """L2 weight decay, against the loss of one label (default: by the data; 0.001 for a named backbone)."""
    optimizer: Callable[..., Any] | str | None
    """Package.module:name, from the parameter groups to your own optimiser."""
    scheduler: Callable[..., Any] | str | None
    """Package.module:name, from the optimiser to a scheduler of each epoch."""
    loss: Callable[..., Any] | str | None
    """Package.module:name, from logits and labels to a loss for each seed."""
    average_steps: int
    """Average the weights over about this many steps (default: by the data; 0 for a named backbone)."""
    precision: Literal["full", "tf32", "bfloat16"]
    """Faster products: tf32 on a GPU, and bfloat16 there or on a CPU that has it (default: full)."""
    recompute: bool
    """Run the forward pass twice, to hold one micro-batch at a time (default: off)."""
    compile: bool
    """Compile the fixed-shape step, and on a GPU replay it as a CUDA graph (default: off)."""
    transductive: bool
    """Let training see the features and edges of every node (default: off)."""
    batch_size: int
    """Seed nodes in a step, over all workers (default: by the data; 1024 for a named backbone)."""
    micro_batch: int
    """Most seed nodes sampled together (default: 256; on a small graph, up to half of a batch)."""
    fanout: Sequence[int] | int | str
    """Neighbours sampled at each hop; -1 takes all (default: 15,10; 25,10 for a named backbone)."""
    eval_fanout: Sequence[int] | int | str
    """Neighbours at each hop in validation and prediction (default: all in prediction)."""
    sampling: Literal["auto", "uniform", "layer", "latest"]
    """Layer: a batch's nodes tend to share neighbours, as suits a large, dense graph; latest: for rows with times
    (default: auto)."""
    sampler: Literal["compiled", "pyg-lib", "torch-sparse"]
    """Neighbour sampler (default: compiled)."""
    as_published: bool
    """Inl as in the paper, with no shortcut detector (default: off)."""
    penalty_share: float
    """With no --penalty, lambda adapts so that the penalty's gradient is this share of the risk's (default: 0.1)."""
    penalty_every: int | None
    """Take the penalty on every Nth step, at N times the weight (default: 8, or an epoch's steps)."""
    cluster_steps: int | None
    """Clustering steps in an epoch (default: 20 to 100 in the first, then one for 16 training steps)."""
    balance: float
    """Weight of the term that keeps clusters filled; 0 is the paper's loss (default: 0.5)."""
    keep_edges: float
    """Share of the edges that gil keeps (default: 0.7)."""
    flips: int
    """Edge flips that an eerm editor draws for a node (default: 5)."""
    editor_steps: int
    """Steps of eerm's editors before each step of the model (default: 1)."""
    editor_lr: float
    """Learning rate of eerm's editors (default: 0.005)."""
    patience: int
    """Stop after this many epochs with no gain; 0: never (default: by the data; 20 for a named backbone)."""
    checkpoint_epochs: int
    """Epochs between checkpoints (default: 1)."""
    checkpoint_seconds: float
    """Seconds between checkpoints within an epoch (default: 600)."""
    keep_checkpoints: int
    """Checkpoints to keep (default: 3)."""
    plugins: Sequence[str] | str
    """Modules to import first, which register backbones or methods."""
    min_workers: int | None
    """Go on with as few as this many workers when nodes are lost."""
    cpus_per_worker: int | None
    """Threads of a worker (default: its share of the machine)."""
    gpus_per_worker: float
    """GPUs that Ray reserves for a CUDA worker (default: 1)."""
    resident: bool | None
    """Keep the graph on the GPU (default: when it fits)."""
    deterministic: bool
    """On a GPU, repeat a run to the last bit, which is slower (default: off)."""
    share_features: bool | None
    """Shard a URI's features over a Ray cluster's hosts (default: when they do not fit one)."""
    max_failures: int
    """Times that Ray restarts the workers after a loss (default: 3)."""
    wait_for_workers: float
    """Seconds to wait for a cluster that autoscales (default: 0)."""
    quiet: bool
    """Show no progress (default: off)."""


class Explain(TypedDict, total=False):
    escape: bool
    """Put an apostrophe before CSV cells that a spreadsheet would run as formulas (default: on)."""
    nodes: Sequence[str] | str
    """Ids of the nodes to give reasons for."""
    parquet: bool
    """Write the tables as Parquet (default: off)."""
    device: Literal["auto", "cpu", "cuda"]
    """Where to compute (default: auto)."""
    shortcuts: Literal["auto", "keep", "remove"]
    """In a run with two models: auto lets the data choose; keep uses the ordinary one, and remove the robust one
    (default: auto)."""
    model: Callable[..., Any] | str | None
    """Your own network, as package.module:function."""
    plugins: Sequence[str] | str
    """Modules to import first, which register backbones or methods."""


class Check(TypedDict, total=False):
    split: str | None
    """The split to judge (default: the test sets, and the unlabelled nodes in no split)."""
    strict: bool
    """Exit with status 3 unless the data is familiar (default: off)."""
    device: Literal["auto", "cpu", "cuda"]
    """Where to compute (default: auto)."""
    shortcuts: Literal["auto", "keep", "remove"]
    """In a run with two models: auto lets the data choose; keep uses the ordinary one, and remove the robust one
    (default: auto)."""
    model: Callable[..., Any] | str | None
    """Your own network, as package.module:function."""
    plugins: Sequence[str] | str
    """Modules to import first, which register backbones or methods."""

"""Stock PyG convolutions, trained with INL on sampled ego-graphs: python examples/pyg_layers.py [FOLDER]"""

import sys
from pathlib import Path

from torch_geometric.nn import GATv2Conv, GraphConv

import inl_scale

# GraphConv takes edge weights, so INL's edge mask reaches it. GATv2Conv takes none, and a notice says so.
inl_scale.register("graphconv", lambda inputs, outputs: GraphConv(inputs, outputs, aggr="mean"))
inl_scale.register("gatv2", lambda inputs, outputs: GATv2Conv(inputs, outputs // 4, heads=4))

work = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/pyg-example")
store = inl_scale.generate("shift", work / "store")
for backbone in ("graphconv", "gatv2"):
    run = inl_scale.train(store, work / backbone, resume=True, method="inl", backbone=backbone, epochs=3, quiet=True)
    print(backbone, run.scores)

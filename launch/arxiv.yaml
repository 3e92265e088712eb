# ogbn-arxiv with the INL paper's settings (Section 4.1.3 and Table 3).
# The paper's 500 epochs are full-batch updates; these are passes, so early stopping ends the run long before.
method: inl
backbone: sage
layers: 2
hidden: 128
environments: 3
penalty: 0.01
cluster_steps: 20
epochs: 500
# Not in the paper.
fanout: [25, 10]
batch_size: 1024
lr: 0.003
weight_decay: 0.0
patience: 20

# ogbn-proteins with the INL paper's settings (Section 4.1.3 and Table 3).
# The paper's 500 epochs are full-batch updates; these are passes, so early stopping ends the run long before.
method: inl
backbone: sage
layers: 2
hidden: 256
environments: 4
penalty: 1.0
cluster_steps: 20
epochs: 500
# Not in the paper.
fanout: [25, 10]
sampling: layer
batch_size: 1024
lr: 0.003
weight_decay: 0.0
patience: 10

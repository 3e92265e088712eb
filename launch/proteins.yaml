# ogbn-proteins, with the edges' features in the messages.
# The INL paper's settings are --backbone sage --hidden 256 --fanout 25,10 --penalty 1 --penalty-every 1.
method: inl
backbone: edge-gated
hidden: 64
fanout: [15, 10, 5]
environments: 4
batch_size: 1024
lr: 0.003
weight_decay: 0.0
epochs: 500
patience: 10

# ogbn-proteins on OGB's own split, at the size of the leaderboard's sampled models. Its score is unmeasured.
#   inl-scale import ogbn-proteins --split ogb --out stores/proteins-ogb
#   inl-scale train stores/proteins-ogb --config launch/proteins-ogb.yaml --out runs/proteins-ogb
method: inl
backbone: edge-gated
hidden: 256
fanout: [15, 10, 5]
neighbour_labels: true
environments: 4
batch_size: 1024
micro_batch: 64
dropout: 0.25
optimizer: torch.optim:AdamW
scheduler: launch.schedules:on_plateau
lr: 0.002
weight_decay: 0.0
average_steps: 100
epochs: 1000
patience: 100

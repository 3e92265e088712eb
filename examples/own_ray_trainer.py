"""INL under your own Ray `TorchTrainer` and stock DDP, on a store. Each step has one batch for each environment.

inl-scale generate shift --out store
python examples/own_ray_trainer.py store results
"""

import sys
from pathlib import Path

import torch
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer, get_device, prepare_model
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GraphSAGE

import inl_scale


def train(config):
    device = get_device()
    loader = inl_scale.NeighborLoader(config["store"], [10, 5], "train", batch_size=256, shuffle=True, distributed=True)
    features = next(iter(loader)).num_features
    masked = inl_scale.Masked(GraphSAGE(features, 32, 2, config["classes"]), features).to(device)
    corrections = inl_scale.Corrections(loader, masked)
    model = prepare_model(masked)
    environments = inl_scale.ModularityEnvironments(features)
    optimizer = torch.optim.Adam(masked.parameter_groups(lr=0.01))
    risks = []
    for _ in range(3):
        environments.refresh(loader, model)
        for batches in loader.by_environment():
            losses = []
            env = []
            for batch in batches:
                n = batch.to(device).batch_size
                env.append(batch.env[:n])
                logits = model(batch.x, batch.edge_index)[:n] + corrections.offset(env[-1])
                losses.append(cross_entropy(logits, batch.y[:n], reduction="none"))
            risk = inl_scale.mean_risk(losses, env)
            penalty = inl_scale.gradient_variance(losses, env, model.parameters())
            optimizer.zero_grad()
            (risk + 0.1 * penalty + corrections.price()).backward()
            optimizer.step()
            risks.append(risk.item())
    predicted = inl_scale.infer(model, config["store"], "valid").argmax(dim=1).cpu()
    valid = inl_scale.NeighborLoader(config["store"], [0], "valid", batch_size=4096)
    labels = torch.cat([batch.y for batch in valid])
    return risks, (predicted == labels).float().mean().item()


if __name__ == "__main__":
    store, out = (str(Path(each).absolute()) for each in sys.argv[1:])
    trainer = TorchTrainer(
        train,
        train_loop_config={"store": store, "classes": len(inl_scale.info(store)["classes"])},
        scaling_config=ScalingConfig(num_workers=2, use_gpu=torch.cuda.device_count() > 1),
        run_config=RunConfig(storage_path=out),
    )
    risks, accuracy = trainer.fit().return_value
    print(f"the risk went from {risks[0]:.3f} to {risks[-1]:.3f}, and validation accuracy is {accuracy:.3f}")

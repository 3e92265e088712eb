"""The papers' linear examples, with squared loss, self-loops and the true environments; and EERM's editors."""

import numpy as np
import pytest
import torch

from harness.trainers import train_epoch, trainer_for
from inl_scale.config.run import Config
from inl_scale.methods.table import OBJECTIVES
from inl_scale.ops.sparse import Pattern, spmm

NODES, NEIGHBOURS = 4000, 1
MEANS, DEVIATIONS = torch.tensor([[-1.0, 0.0, 1.0], [0.2, 1.0, 2.5]], dtype=torch.float64)


def noise(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def averaging(environment, self_loops, within_environment):
    """The mean over random neighbours, as a function."""
    nodes = torch.arange(len(environment))
    others = torch.randint(NODES, (NEIGHBOURS, len(nodes)))
    others += NODES * (environment if within_environment else torch.randint(3, others.shape))
    col = torch.cat([nodes[None], others]) if self_loops else others
    pattern = Pattern(nodes.repeat(len(col)), col.flatten(), (len(nodes), len(nodes)))
    return lambda x: spmm(pattern, torch.full((col.numel(),), 1 / len(col), dtype=torch.float64), x)


def fit(objective, penalty, inputs, y, environment):
    theta = torch.zeros(inputs.shape[1], 1, dtype=torch.float64, requires_grad=True)
    objective, optimizer = (
        OBJECTIVES[objective](Config(penalty=penalty), 3),
        torch.optim.LBFGS([theta], max_iter=300, line_search_fn="strong_wolfe"),
    )

    def loss(objective):
        optimizer.zero_grad()
        outputs = [inputs[environment == each] @ theta for each in range(3)]
        sums = [
            objective.statistics((out - y[environment == each]).square().sum(), out, [theta])
            for each, out in enumerate(outputs)
        ]
        value = objective(torch.stack(sums) / NODES, torch.arange(3))[0]
        value.backward()
        return value

    optimizer.step(lambda: loss(objective))
    return theta.detach().flatten()


@pytest.fixture
def environment():
    torch.manual_seed(0)
    return torch.arange(3).repeat_interleave(NODES)


def test_inl_equation_8_cuts_the_spurious_weights(environment):
    """Eq. 22 to 24 of the INL paper. Inputs: both features over invariant edges, then over variant ones."""
    invariant, variant = averaging(environment, True, False), averaging(environment, False, True)
    real = noise(3 * NODES, 1)
    y = invariant(real) + noise(3 * NODES, 1)
    x = torch.cat(
        [
            real,
            y + MEANS[environment, None] + DEVIATIONS[environment, None] * noise(3 * NODES, 1) + noise(3 * NODES, 1),
        ],
        dim=1,
    )
    inputs = torch.cat([invariant(x), variant(x)], dim=1)
    plain, penalised = (
        fit("mean-risk", 0, inputs, y, environment),
        fit("gradient-variance", 100, inputs, y, environment),
    )
    assert plain[1] > 0.15
    assert penalised[[1, 3]].norm() < plain[[1, 3]].norm() / 5
    assert penalised[0] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("objective", "penalty"), [("vrex", 1e4), ("eerm", 1e-4)])
def test_eerm_variance_of_risks_cuts_the_spurious_weight(environment, objective, penalty):
    """One graph and one draw of its noise, in three environments that differ in the deviation of epsilon."""
    mean = averaging(environment[:NODES], True, True)
    real, label_noise, feature_noise, epsilon = noise(4, NODES, 1)
    y = mean(real) + label_noise
    inputs = torch.cat([mean(torch.cat([real, mean(y) + feature_noise + each * epsilon], 1)) for each in DEVIATIONS])
    y = y.repeat(3, 1)
    plain, penalised = fit("mean-risk", 0, inputs, y, environment), fit(objective, penalty, inputs, y, environment)
    assert plain[1] > 0.08
    assert abs(penalised[1]) < plain[1] / 5


def test_editors_raise_the_variance_of_a_frozen_models_risks(toy):
    trained = trainer_for(toy, method="erm", backbone="gcn", lr=0.03)
    for epoch in range(30):
        train_epoch(trained, epoch)
    trainer, model = trainer_for(toy, method="eerm", backbone="gcn", editor_lr=0.02), trained.model.eval()
    frozen, variances = {name: value.clone() for name, value in model.state_dict().items()}, []
    for epoch in range(240):
        (step,) = trainer.plan(epoch)
        parts = next(trainer.loader.by_environment([step]))
        variances.append(float(trainer.source.climb(model, parts, 0)))
    assert np.mean(variances[-60:]) > 1.5 * np.mean(variances[:20])
    torch.testing.assert_close(model.state_dict(), frozen, atol=0, rtol=0)

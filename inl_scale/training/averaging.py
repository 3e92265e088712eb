"""`--average-steps`: a running mean of the weights, which is then the model to judge and to save."""

from __future__ import annotations

from torch.optim.swa_utils import get_ema_multi_avg_fn

from inl_scale.models.predictor import Predictor


class WeightAverage:
    """torch's `AveragedModel` reads its count from the device at each step, which would make the host wait."""

    def __init__(self, latest: Predictor, steps: int) -> None:
        self.latest = latest
        self.steps = steps
        self.mean = latest.copy_on(next(latest.parameters()).device) if steps else None

    def update(self) -> None:
        if self.mean is not None:
            get_ema_multi_avg_fn(1 - 1 / self.steps)(list(self.mean.parameters()), list(self.latest.parameters()), None)

    def model(self) -> Predictor:
        if self.mean is None:
            return self.latest
        for ours, latest in zip(self.mean.buffers(), self.latest.buffers()):
            ours.copy_(latest)
        return self.mean

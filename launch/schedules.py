"""Schedules for the recipes beside this file. Run those from the checkout, so that `launch.schedules` is found."""

from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau


def on_plateau(optimizer: Optimizer) -> ReduceLROnPlateau:
    return ReduceLROnPlateau(optimizer, mode="max", factor=0.75, patience=25)

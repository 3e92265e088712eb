"""Stopping a run at a chosen step."""

from inl_scale.training.loop import Trainer


def stop_at(monkeypatch, count, act):
    """Call `act` with the trainer before its step number `count`."""
    original, taken = Trainer.take_step, []

    def take_step(self, *arguments):
        taken.append(None)
        if len(taken) == count:
            act(self)
        return original(self, *arguments)

    monkeypatch.setattr(Trainer, "take_step", take_step)


def interrupt(trainer):
    raise KeyboardInterrupt

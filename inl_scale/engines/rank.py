"""Whether torchrun started this process. It loads no torch, so the command line can ask."""

import os


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_follower() -> bool:
    return under_torchrun() and os.environ["RANK"] != "0"

"""The classes that get an indicator column. The detector's cost grows with the square of their number."""

from __future__ import annotations

import numpy as np

MOST_INDICATORS = 128


def commonest(shares: np.ndarray) -> np.ndarray:
    """Return the classes with the largest shares, in their own order."""
    return np.sort(np.argsort(-shares, kind="stable")[:MOST_INDICATORS])

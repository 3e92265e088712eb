"""How validation chooses the weights of the default network's members.

Near equals are averaged, since a choice among them would follow validation's noise. Nodes with labelled neighbours
and nodes without get weights of their own.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

# How far a member may score behind the best, in units of 1 / sqrt(validation's nodes).
NEAR_WITH_LABELS = 1.0
NEAR_WITHOUT_LABELS = 3.0
SMALLEST_MARGIN = 0.004
# Validation that lies among the labelled nodes flatters flexible members, which memorise their surroundings. So for
# nodes without labelled neighbours, a high-bias member has at least this share.
HIGH_BIAS_SHARES = {"smooth": 0.8, "linear": 0.5}
SMOOTHING_FAILS = 0.12  # this far behind, neighbours are too unlike for it


def margin_for(nodes: int, errors: float) -> float:
    return max(SMALLEST_MARGIN, errors / nodes**0.5)


def _near_the_best(merits: Mapping[str, float], margin: float) -> dict[str, float]:
    near = [name for name, merit in merits.items() if merit >= max(merits.values()) - margin]
    return dict.fromkeys(near, 1 / len(near))


def member_weights(merits: Mapping[str, float], nodes: int, share_with_labels: float) -> np.ndarray:
    """Return [2, members]: the weights for nodes with labelled neighbours, and for those without.

    `merits` are validation's scores on a scale of 0 to 1, and `share_with_labels` is that of its `nodes`.
    """
    label_free = {name: merit for name, merit in merits.items() if "labels" not in name} or merits
    best = max(merits, key=merits.__getitem__)
    # If the best reads labels, so must the others: validation shows too little of what they lose without.
    rivals = merits if best in label_free else {name: merits[name] for name in merits if name not in label_free}
    with_labels = _near_the_best(rivals, margin_for(nodes, NEAR_WITH_LABELS))
    if share_with_labels < 0.5:
        without = _near_the_best(label_free, margin_for(nodes, NEAR_WITH_LABELS))
    else:
        without = _with_high_bias_member(_near_the_best(label_free, margin_for(nodes, NEAR_WITHOUT_LABELS)), label_free)
    return np.array([[weights.get(name, 0.0) for name in merits] for weights in (with_labels, without)])


def _with_high_bias_member(weights: dict[str, float], merits: Mapping[str, float]) -> dict[str, float]:
    can_smooth = merits.get("smooth", -np.inf) >= max(merits.values()) - SMOOTHING_FAILS
    chosen = "smooth" if can_smooth else "linear"
    share = HIGH_BIAS_SHARES[chosen] if chosen in merits else 0
    return {name: (1 - share) * weights.get(name, 0.0) + share * (name == chosen) for name in merits}

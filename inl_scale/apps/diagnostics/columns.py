"""A small profile of each column, and how far new values have moved from it.

A shift is the size of a change, from 0 to 1, less what chance would give at these sample sizes. So more data does not
make a small change alarming. A change that looks like a fault in the data has 1 added, and so comes first.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import scipy.sparse as sp
from pydantic import BaseModel

from inl_scale.tasks.task import listing

SHIFTED = 0.15  # from here a shift counts
FEWEST_TO_JUDGE = 20
OTHER_UNIT = 5  # times larger or smaller
SAME_SHAPE = 2  # the most by which the median's growth differs from the ninth decile's
LOST_SHARE = 0.5  # of the values that a column had
UNSEEN_SHARE = 0.3
_LEVELS = np.linspace(0.02, 0.98, 25)
_MOST_ITEMS = 100


@dataclass
class Finding:
    name: str
    size: float
    text: str
    is_fault: bool = False
    is_a_column: bool = False  # and not the edges or the model
    use: float | None = None  # from 0 to 1: how far the column can move the predictions, where that was measured

    @property
    def shift(self) -> float:
        return float(np.clip(self.size, 0, 1) + self.is_fault)


def chance_gap(one: int, other: int) -> float:
    """About the largest gap between two samples' shares that chance gives, 19 times in 20."""
    return 1.36 * (1 / max(one, 1) + 1 / max(other, 1)) ** 0.5


def _emptiness(name: str, before: float, now: float, rows: int, noise: float) -> Finding:
    is_fault = rows >= FEWEST_TO_JUDGE and now - before > max(
        LOST_SHARE * (1 - before), 2 * noise * (1 - before) ** 0.5
    )
    text = f"is empty in {now:.0%} of the rows, against {before:.0%} in training"
    return Finding(name, abs(now - before) - noise, text, is_fault)


def _magnitudes(values: np.ndarray) -> np.ndarray:
    nonzero = np.abs(values[values != 0])
    return np.quantile(nonzero, [0.5, 0.9]) if len(nonzero) else np.zeros(2)


class NumberProfile(BaseModel):
    kind: Literal["number"] = "number"
    rows: int
    missing: float
    knots: list[float]
    shares: list[float]  # of the values at or below each knot
    magnitudes: list[float]  # the median and the ninth decile, without signs and zeros

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        present = np.sort(values[~np.isnan(values)])
        knots = np.unique(np.quantile(present, _LEVELS, method="lower")) if len(present) else present
        return cls(
            rows=len(values),
            missing=1 - len(present) / len(values),
            knots=knots.tolist(),
            shares=(np.searchsorted(present, knots, "right") / max(1, len(present))).tolist(),
            magnitudes=_magnitudes(present).tolist(),
        )

    def findings(self, name: str, values: np.ndarray, shown: Callable[[float], str], is_date: bool) -> list[Finding]:
        present = np.sort(values[~np.isnan(values)])
        missing = 1 - len(present) / len(values)
        found = [_emptiness(name, self.missing, missing, len(values), chance_gap(self.rows, len(values)))]
        if not len(present) or not self.knots:
            return found
        shares = np.searchsorted(present, self.knots, "right") / len(present)
        gap = np.abs(shares - self.shares).max()  # Kolmogorov and Smirnov's
        size = gap - chance_gap(round(self.rows * (1 - self.missing)), len(present))
        median = self.knots[int(np.searchsorted(self.shares, 0.5).clip(max=len(self.knots) - 1))]
        now = np.quantile(present, 0.5, method="lower")
        if self._has_moved_on(present, is_date):
            return [*found, Finding(name, size, f"has moved on to {shown(now)}, from {shown(median)} in training")]
        text = f"has a median of {shown(now)}, against {shown(median)} in training"
        if shown(now) == shown(median):  # so the change lies elsewhere
            at = np.abs(shares - self.shares).argmax()
            text = f"is over {shown(self.knots[at])} in {1 - shares[at]:.0%} of the rows"
            text += f", against {1 - self.shares[at]:.0%} in training"
        found.append(Finding(name, size, text))
        ratios = _magnitudes(present) / np.clip(self.magnitudes, 1e-300, None)
        # Another unit scales small and large values alike. Other customers rarely do.
        keeps_its_shape = ratios.max() < SAME_SHAPE * ratios.min() and np.count_nonzero(present) >= FEWEST_TO_JUDGE
        needed = OTHER_UNIT if keeps_its_shape else OTHER_UNIT**3
        if all(self.magnitudes) and ratios.all() and (ratios.min() > needed or ratios.max() < 1 / needed):
            found.append(Finding(name, size, f"is {ratios[0]:.3g} times its size in training: check its unit", True))
        if len(present) >= 2 * FEWEST_TO_JUDGE and present[0] == present[-1] and size > 0.3:
            found.append(Finding(name, size, f"is {shown(present[0])} in every row, and varied in training", True))
        return found

    def _has_moved_on(self, ordered: np.ndarray, is_date: bool) -> bool:
        """Whether it is a date, a year or a count of periods, and has passed what training saw."""
        first, last = self.knots[0], self.knots[-1]
        counts_periods = not (np.append(self.knots, ordered) % 1).any() and ordered[-1] <= 2 * last - first + 1
        return bool(ordered[0] >= last and (is_date or (counts_periods and len(self.knots) > 1 and last > 1)))


@dataclass
class Items:
    """A column of categories, list items or words, or a wide sparse matrix, in some rows."""

    known: sp.csr_matrix  # of those that the model reads
    names: list[str]
    unseen: dict[str, float]  # the others, with their numbers in a row

    @property
    def rates(self) -> np.ndarray:
        return np.asarray(abs(self.known).mean(axis=0)).ravel()

    @property
    def unseen_share(self) -> float:
        unseen = sum(self.unseen.values())
        return float(unseen / max(unseen + self.rates.sum(), 1e-12))

    @property
    def empty(self) -> float:
        return float(np.mean(self.known.getnnz(axis=1) == 0))


class ItemProfile(BaseModel):
    kind: Literal["items"] = "items"
    rows: int
    empty: float  # the share of rows with nothing that the model reads
    total: float  # of a row, on average
    most_empty: float = 0  # there, or in validation
    unseen: float  # the share of the values that training never saw
    commonest: dict[int, float]  # positions, and their shares of the total

    @classmethod
    def of(cls, items: Items) -> Self:
        rates = items.rates
        total = max(rates.sum(), 1e-12)
        commonest = {int(each): rates[each] / total for each in np.argsort(-rates, kind="stable")[:_MOST_ITEMS]}
        unseen = items.unseen_share
        return cls(rows=items.known.shape[0], empty=items.empty, total=total, unseen=unseen, commonest=commonest)

    def findings(self, name: str, items: Items) -> list[Finding]:
        rows = items.known.shape[0]
        rates = items.rates
        noise = chance_gap(self.rows, rows)
        found = [self._unseen(name, items, noise)] if items.unseen else []
        if items.unseen_share < UNSEEN_SHARE:
            usual = float(np.clip(items.empty, self.empty, max(self.empty, self.most_empty)))
            found.append(_emptiness(name, usual, items.empty, rows, noise))
        if not rates.any():
            return found

        before = np.array(list(self.commonest.values()))
        gaps = rates[list(self.commonest)] / rates.sum() - before
        by_chance = np.sqrt(before).sum() * chance_gap(round(self.rows * self.total), items.known.nnz) / 3
        most = int(np.abs(gaps).argmax())
        moved = f"'{items.names[list(self.commonest)[most]]}' is {before[most] + gaps[most]:.0%} of it"
        found.append(
            Finding(name, np.abs(gaps).sum() / 2 - by_chance, f"has other shares: {moved}, against {before[most]:.0%}")
        )
        ratio = rates.sum() / self.total
        if rows >= FEWEST_TO_JUDGE and self.total > 2:
            is_fault = not 1 / OTHER_UNIT < ratio < OTHER_UNIT
            found.append(
                Finding(
                    name,
                    1 - min(ratio, 1 / ratio) - 2 * noise,
                    f"holds {ratio:.2g} times as much as in training",
                    is_fault,
                )
            )
        return found

    def _unseen(self, name: str, items: Items, noise: float) -> Finding:
        share = items.unseen_share
        more = share - self.unseen
        known = {"".join(each.casefold().split()) for each in items.names}
        respelt = [each for each in items.unseen if "".join(each.casefold().split()) in known]
        examples = listing(sorted(respelt or items.unseen, key=lambda each: -items.unseen[each]), 3)
        if respelt and more > 0.01:
            return Finding(name, more, f"spells values in another way than training did: {examples}", True)
        is_fault = self.unseen < UNSEEN_SHARE < more - noise  # not where validation too was mostly new
        return Finding(name, more - noise, f"has {share:.0%} values that training never saw: {examples}", is_fault)

"""The two sparse operations that do all message passing.

Each one's backward calls only the pair, so derivatives of any order are exact, and no
edges-by-features tensor is ever built. torch's own sparse second derivatives are silently wrong.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from inl_scale.ops import kernels

Matrix: TypeAlias = np.ndarray | sp.csr_matrix
_PLAIN: ContextVar[bool] = ContextVar("plain", default=False)


def is_traced() -> bool:
    """Return whether torch is recording or batching the operations, and so needs plain ones."""
    return torch.compiler.is_compiling() or _PLAIN.get()


@contextmanager
def plain_operations() -> Iterator[None]:
    token = _PLAIN.set(True)
    try:
        yield
    finally:
        _PLAIN.reset(token)


def uses_kernels(tensor: Tensor) -> bool:
    """Return whether the compiled loops apply. Otherwise only torch operations run, as on a GPU."""
    return not is_traced() and tensor.device.type == "cpu"


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy(force=True)


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor` on `device`. A copy to a GPU from memory that is not pinned would make the host wait."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class _Layout(NamedTuple):
    order: Tensor | None  # the permutation that puts the entries in CSR order, unless they are in it
    indptr: Tensor
    indices: Tensor


class Pattern:
    """The positions (row[i], col[i]) of a sparse matrix, in any order unless `in_order` says that it is CSR's.

    cuSPARSE forbids a position to repeat, and finding repeats would make the host wait. So a pattern
    that may have them says so, and a GPU then gathers and scatters its entries one by one.
    """

    def __init__(
        self, row: Tensor, col: Tensor, shape: tuple[int, int], may_repeat: bool = False, in_order: bool = False
    ) -> None:
        self.row = row
        self.col = col
        self.shape = shape
        self.may_repeat = may_repeat
        self.in_order = in_order
        self._is_transposed = False
        self._layouts: dict[bool, _Layout] = {}  # shared with its transpose

    def rearranged(self, row: Tensor, col: Tensor, shape: tuple[int, int]) -> Pattern:
        """A pattern made from this one's entries, which repeats a position only if this one does."""
        return Pattern(row, col, shape, self.may_repeat)

    @property
    def transposed(self) -> Pattern:
        other = self.rearranged(self.col, self.row, (self.shape[1], self.shape[0]))
        other._is_transposed = not self._is_transposed
        other._layouts = self._layouts
        return other

    @property
    def layout(self) -> _Layout:
        if self._is_transposed not in self._layouts:
            order = None if self.in_order else torch.argsort(self.row * self.shape[1] + self.col)
            row, col = (self.row, self.col) if order is None else (self.row[order], self.col[order])
            indptr = torch.searchsorted(row, torch.arange(self.shape[0] + 1, device=row.device))
            self._layouts[self._is_transposed] = _Layout(order, indptr, col)
        return self._layouts[self._is_transposed]

    def row_sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.shape[0], *values.shape[1:]).index_add(0, self.row, values)

    def plain_product(self, weight: Tensor, x: Tensor) -> Tensor:
        return self.row_sums(weight[:, None] * x.index_select(0, self.col))

    def plain_dots(self, a: Tensor, b: Tensor) -> Tensor:
        return (a.index_select(0, self.row) * b.index_select(0, self.col)).sum(dim=1)

    def compress(self) -> tuple[_Layout, _Layout]:
        return self.layout, self.transposed.layout

    def csr(self, sorted_values: Tensor) -> Tensor:
        _, indptr, indices = self.layout
        with warnings.catch_warnings(action="ignore"):  # "CSR support is in beta"
            return torch.sparse_csr_tensor(indptr, indices, sorted_values, self.shape, check_invariants=False)


def _flat_rows(x: Tensor) -> tuple[np.ndarray, int]:
    """Return the memory of a matrix and the stride of its rows. Some columns of a wider table are not copied."""
    x = x if x.stride(1) == 1 else x.contiguous()
    flat = x.detach().as_strided(((len(x) - 1) * x.stride(0) + x.shape[1],), (1,))
    return (flat.view(torch.int16) if x.dtype == torch.bfloat16 else flat).numpy(), x.stride(0)


def _product(pattern: Pattern, weight: Tensor, x: Tensor) -> Tensor:
    if pattern.may_repeat and not uses_kernels(x):
        return pattern.plain_product(weight, x)
    if len(weight) and not uses_kernels(x):
        with torch.autocast(x.device.type, enabled=False):
            order = pattern.layout.order
            return pattern.csr(weight.contiguous() if order is None else weight[order]) @ x.contiguous()
    out = weight.new_zeros(pattern.shape[0], x.shape[1])
    if len(weight) and x.shape[1]:
        kernels.accumulate(*map(as_array, (pattern.row, pattern.col, weight)), *_flat_rows(x), as_array(out))
    return out


def _dots(pattern: Pattern, a: Tensor, b: Tensor) -> Tensor:
    if pattern.may_repeat and not uses_kernels(a):
        return pattern.plain_dots(a, b)
    out = a.new_empty(len(pattern.row))
    if len(out) and uses_kernels(a):
        kernels.row_products(*map(as_array, (pattern.row, pattern.col, a, b, out)))
    elif len(out):
        with torch.autocast(a.device.type, enabled=False):
            sampled = torch.sparse.sampled_addmm(pattern.csr(torch.zeros_like(out)), a.contiguous(), b.T, beta=0)
        order = pattern.layout.order
        return sampled.values() if order is None else out.index_copy_(0, order, sampled.values())
    return out


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, weight: Tensor, x: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(weight, x)
        return _product(pattern, weight, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor | None, Tensor | None]:  # type: ignore[override]
        weight, x = ctx.saved_tensors
        _, for_weight, for_x = ctx.needs_input_grad
        return (
            None,
            _Dots.apply(ctx.pattern, grad, x) if for_weight else None,
            _Product.apply(ctx.pattern.transposed, weight, grad) if for_x else None,
        )


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, a: Tensor, b: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(a, b)
        return _dots(pattern, a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor | None, Tensor | None]:  # type: ignore[override]
        a, b = ctx.saved_tensors
        _, for_a, for_b = ctx.needs_input_grad
        return (
            None,
            _Product.apply(ctx.pattern, grad, b) if for_a else None,
            _Product.apply(ctx.pattern.transposed, grad, a) if for_b else None,
        )


def widened(tensor: Tensor) -> Tensor:
    """Sums over neighbours stay in float32 under bfloat16 autocast."""
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def spmm(pattern: Pattern, weight: Tensor, x: Tensor) -> Tensor:
    """out[r] = sum of weight[i] * x[col[i]] over the entries i of row r."""
    if is_traced():
        return pattern.plain_product(widened(weight), widened(x))
    if len(x) != pattern.shape[1] or weight.shape != pattern.row.shape:
        raise ValueError(f"{tuple(weight.shape)} weights and {len(x)} rows do not fit a {pattern.shape} pattern")
    if uses_kernels(x) and not torch.is_grad_enabled():  # the kernel reads a table in bfloat16 as it is
        return _product(pattern, widened(weight), x)
    return _Product.apply(pattern, widened(weight), widened(x))


def sddmm(pattern: Pattern, a: Tensor, b: Tensor) -> Tensor:
    """Return out[i] = a[row[i]] . b[col[i]]."""
    if is_traced():
        return pattern.plain_dots(widened(a), widened(b))
    if (len(a), len(b)) != pattern.shape or a.shape[1] != b.shape[1]:
        raise ValueError(f"{tuple(a.shape)} and {tuple(b.shape)} do not fit a {pattern.shape} pattern")
    return _Dots.apply(pattern, widened(a), widened(b))


def expand_ranges(starts: Tensor, counts: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """Return the range and the position of each element of the ranges [start, start + count).

    With their `total`, the host need not wait for a GPU.
    """
    starts = starts.long()
    counts = counts.long()
    if not uses_kernels(starts):
        owner = torch.repeat_interleave(counts, output_size=total)
        shift = starts - (counts.cumsum(0) - counts)
        return owner, shift[owner] + torch.arange(len(owner), device=owner.device)
    total = int(counts.sum())
    owner = starts.new_empty(total)
    position = starts.new_empty(total)
    kernels.fill_ranges(*map(as_array, (starts, counts, owner, position)))
    return owner, position


@dataclass
class SparseRows:
    """Wide features, such as bags of words."""

    pattern: Pattern
    values: Tensor

    def __matmul__(self, weight: Tensor) -> Tensor:
        return spmm(self.pattern, self.values, weight)

    def __len__(self) -> int:
        return self.pattern.shape[0]

    def to_dense(self) -> Tensor:
        entries = (self.pattern.row, self.pattern.col)
        return self.values.new_zeros(self.pattern.shape).index_put_(entries, self.values, accumulate=True)


Rows = Tensor | SparseRows


def dense(x: Rows) -> Tensor:
    return x.to_dense() if isinstance(x, SparseRows) else x


def moved(x: Rows, device: torch.device) -> Rows:
    if isinstance(x, Tensor):
        return sent(x, device)
    pattern = Pattern(sent(x.pattern.row, device), sent(x.pattern.col, device), x.pattern.shape)
    return SparseRows(pattern, sent(x.values, device))


def first(rows: Tensor, count: int) -> Tensor:
    """Even a slice of all rows would cost a pass over them in each derivative."""
    return rows if rows.shape[0] == count else rows[:count]


def leading_rows(x: Rows, count: int) -> Rows:
    """Return the first `count` rows. Sparse rows on a GPU are all returned, since cutting them would wait for it."""
    if isinstance(x, Tensor):
        return first(x, count)
    if x.values.device.type != "cpu":
        return x
    kept = (x.pattern.row < count).nonzero().flatten()
    return SparseRows(Pattern(x.pattern.row[kept], x.pattern.col[kept], (count, x.pattern.shape[1])), x.values[kept])


def as_matrix(x: Rows, dtype: type = np.float64) -> Matrix:
    """Convert rows for NumPy's and SciPy's linear algebra."""
    if isinstance(x, SparseRows):
        row, col, values = (each.cpu().numpy() for each in (x.pattern.row, x.pattern.col, x.values))
        return sp.csr_matrix((values, (row, col)), x.pattern.shape, dtype)
    return x.cpu().numpy().astype(dtype, copy=False)

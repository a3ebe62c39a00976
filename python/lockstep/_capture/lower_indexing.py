"""Reading and writing by indices that are known only at run time."""

from typing import Any

import torch

from lockstep._capture import arithmetic as a
from lockstep._capture.arithmetic import Operand
from lockstep._capture.graph import UnsupportedError, Value
from lockstep._capture.registry import Call, lowers
from lockstep._capture.sizes import Shape, axes_with, is_fixed, mentions, product

# More constant indices than this would swell the program.
_MOST_TAKEN = 1 << 16


def _gather(x: Value, indices: Value) -> Value:
    return x.then("gather", indices, shape=x.resized(1, indices.shape[1]))


def _scatter_add(terms: Value, indices: Value, size: Any) -> Value:
    return a.cast(terms).then("scatter_add", indices, shape=terms.resized(1, size), integers=[size])


def take(x: Value, axis: int, indices: Value) -> Value:
    """The indices' axes take the place of that one."""
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    count, fixed = product(indices.shape), a.known(indices)
    if fixed is not None and count <= _MOST_TAKEN and not x.is_integer:
        places = [axis, *fixed.flatten().tolist()]
        return x.then("take", shape=x.resized(axis, count), integers=places).reshape(*shape)
    return _gather(x.around(axis), indices.reshape(1, count, 1)).reshape(*shape)


def _cropped(x: Value, shape: Shape, but: int = -1) -> Value:
    for axis, size in enumerate(shape):
        x = x if axis == but else x.slice(axis, 0, size)
    return x


def take_along(x: Value, axis: int, indices: Value) -> Value:
    x = _cropped(x, indices.shape, axis)
    return _gather(x.around(axis), indices.around(axis)).reshape(*indices.shape)


@lowers("gather")
def _gather_along(_: Call, x: Value, axis: int, indices: Value, __: bool) -> Value:
    return take_along(x, x.axis(axis), indices)


@lowers("index_select")
def _index_select(_: Call, x: Value, axis: int, indices: Value) -> Value:
    return take(x, x.axis(axis), indices)


@lowers("embedding")
def _embedding(
    call: Call, table: Value, indices: Value, padding: int, by_frequency: bool, _: bool
) -> Value:
    if by_frequency:
        raise UnsupportedError("an embedding with scale_grad_by_freq")
    call.bounds.append((indices, table.shape[0], None))
    rows = take(table, 0, indices.unexpanded())
    if padding < 0:
        return rows
    is_padding = a.equal(indices.unexpanded(), padding)
    return a.where(is_padding.reshape(*is_padding.shape, 1), rows.detach(), rows)


class _Indexing:
    """x[indices], as a gather from [lines, places, rest].

    There is one line, unless an index only counts through the samples, as in x[arange(len(x)), i].
    Each sample is then a line, so that it stays within its shard.
    """

    def __init__(self, x: Value, given: list[Value | None]) -> None:
        indices = {axis: it for axis, it in enumerate(given) if it is not None}
        if not all(it.is_integer for it in indices.values()):
            raise UnsupportedError("a boolean index beside others; use torch.where")
        self.x = x
        self.shape = a.broadcast(*(it.shape for it in indices.values()))
        self.rest = [axis for axis in range(x.rank) if axis not in indices]
        self.start = min(indices) if max(indices) - min(indices) < len(indices) else 0
        indices = {axis: it.with_rank(len(self.shape)) for axis, it in indices.items()}
        counters = [axis for axis, it in indices.items() if _counts_samples(it, x.shape[axis])][:1]
        self.line = axes_with(indices.pop(counters[0]).shape)[0] if counters else None
        self.order = [*counters, *indices, *self.rest]
        self.lines = x.shape[counters[0]] if counters else 1
        self.size = product(x.shape[axis] for axis in indices)
        self.places = _flat_places(x, indices, len(self.shape)).expand(*self.shape)

    def table(self) -> Value:
        rest = product(self.x.shape[axis] for axis in self.rest)
        return self.x.permute(*self.order).reshape(self.lines, self.size, rest)

    def by_line(self, values: Value) -> Value:
        """For the indices' shape, and then any more axes."""
        values = values.move(self.line, 0) if self.line else values
        count = product(values.shape[self.line is not None : len(self.shape)])
        return values.reshape(self.lines, count, product(values.shape[len(self.shape) :]))

    def result_order(self) -> list[int]:
        """Of the indices' axes and then the rest, as PyTorch has them."""
        count = len(self.shape)
        rest = list(range(count, count + len(self.rest)))
        return [*rest[: self.start], *range(count), *rest[self.start :]]

    def read(self) -> Value:
        rest = [self.x.shape[axis] for axis in self.rest]
        if self.line is None:
            found = take(self.x.permute(*self.order).reshape(self.size, *rest), 0, self.places)
        else:
            others = (size for axis, size in enumerate(self.shape) if axis != self.line)
            found = _gather(self.table(), self.by_line(self.places))
            found = found.reshape(self.lines, *others, *rest).move(0, self.line)
        return found.permute(*self.result_order())

    def scattered(self, values: Value) -> Value:
        """Zeros like x, plus the values."""
        order = self.result_order()
        sizes = [*self.shape, *(self.x.shape[axis] for axis in self.rest)]
        values = values.expand(*(sizes[axis] for axis in order)).permute(*_inverse(order))
        sums = _scatter_add(self.by_line(values), self.by_line(self.places), self.size)
        return sums.reshape(*(self.x.shape[it] for it in self.order)).permute(*_inverse(self.order))


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _counts_samples(index: Value, size: Any) -> bool:
    while index.op in ("reshape", "expand", "permute") and len(axes_with(index.shape)) == 1:
        index = index.inputs[0]
    return index.op == "arange" and index.shape == (size,) and mentions(size)


def _flat_places(x: Value, indices: dict[int, Value], rank: int) -> Value:
    sizes = [x.shape[axis] for axis in indices]
    fixed = [it for it in map(a.known, indices.values()) if it is not None]
    if len(fixed) == len(indices) and is_fixed(*sizes):
        flat = torch.zeros([1] * rank, dtype=torch.long)
        for index, size in zip(fixed, sizes, strict=True):
            flat = flat * size + index % size
        return a.constant(flat)
    places = None
    for given, size in zip(indices.values(), sizes, strict=True):
        own = a.add(given, a.mul(a.binary("less", given, 0), size))
        if len(sizes) > 1:
            # One that is out of range must not land in another row.
            outside = a.binary("or", a.binary("less", own, 0), a.binary("less", size - 1, own))
            own = a.binary("or", own, a.mul(outside, -(1 << 30)))
        places = own if places is None else a.add(a.mul(a.binary("maximum", places, -1), size), own)
    assert places is not None
    return places


def _mask_of(indices: list[Value | None]) -> Value | None:
    return indices[0] if len(indices) == 1 and indices[0] and not indices[0].is_integer else None


def _selected(call: Call, x: Value, mask: Value) -> Value:
    """It keeps all of its rows until lockstep._capture.selections has dealt with it."""
    rows = x.reshape(product(mask.shape), *x.shape[mask.rank :])
    return rows.then("selection", mask.reshape(rows.shape[0]), shape=call.shape)


@lowers("index _unsafe_index")
def _index(call: Call, x: Value, indices: list[Value | None]) -> Value:
    if mask := _mask_of(indices):
        return _selected(call, x, mask)
    given = [(axis, it) for axis, it in enumerate(indices) if it is not None]
    if len(given) == 1 and given[0][1].is_integer and not mentions(x.shape[given[0][0]]):
        axis, index = given[0]
        return take(x, axis, _flat_places(x, {axis: index}, index.rank).expand(*index.shape))
    return _Indexing(x, indices).read()


@lowers("masked_select")
def _masked_select(call: Call, x: Value, mask: Value) -> Value:
    shape = a.broadcast(x.shape, mask.shape)
    return _selected(call, x.expand(*shape), mask.expand(*shape))


def _overwritten(x: Value, sums: Value, hits: Value) -> Value:
    """PyTorch leaves it open which of several writes to one place lasts. Here it is their mean."""
    return a.where(a.less(0, hits), a.div(sums, a.binary("maximum", hits, 1.0)), x)


@lowers("index_put _unsafe_index_put")
def _index_put(
    _: Call, x: Value, indices: list[Value | None], values: Value, accumulate: bool
) -> Value:
    if mask := _mask_of(indices):
        if values.rank > x.rank - mask.rank and values.shape[0] != 1:
            raise UnsupportedError("assigning many values through a boolean mask; use torch.where")
        marks = mask.reshape(*mask.shape, *[1] * (x.rank - mask.rank))
        return a.where(marks, a.add(x, values) if accumulate else values, x)
    indexing = _Indexing(x, indices)
    sums = indexing.scattered(values)
    return a.add(x, sums) if accumulate else _overwritten(x, sums, indexing.scattered(a.scalar(1)))


@lowers("scatter.src scatter.value scatter_add scatter_reduce")
def _scatter(
    call: Call,
    x: Value,
    axis: int,
    indices: Value,
    values: Operand,
    how: str = "",
    with_self: bool = True,
) -> Value:
    axis = x.axis(axis)

    def summed(terms: Value) -> Value:
        sums = _scatter_add(terms.around(axis), indices.around(axis), x.shape[axis])
        sums = sums.reshape(*indices.resized(axis, x.shape[axis]))
        for i, size in enumerate(x.shape):
            sums = sums.pad(i, 0, size - sums.shape[i])
        return sums

    given = (
        _cropped(values, indices.shape)
        if isinstance(values, Value)
        else a.full(indices.shape, values)
    )
    sums, hits = summed(given), summed(a.full(indices.shape, 1))
    how = "sum" if call.target.__name__.startswith("scatter_add") else how
    if how not in ("", "sum", "mean"):
        raise UnsupportedError(f"scatter_reduce with {how}")
    if how and with_self:
        return a.add(x, sums) if how == "sum" else a.div(a.add(x, sums), a.add(hits, 1))
    return a.where(a.less(0, hits), sums, x) if how == "sum" else _overwritten(x, sums, hits)

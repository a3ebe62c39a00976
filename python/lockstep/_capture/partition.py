"""Turns the graph of a whole batch into that of one shard, with the same loss and gradient.

Each value is replicated in all shards, sharded by sample, or partial, which means that its shards
add up to it. Where an operator needs more than a shard has, the graph is cut: a first pass computes
the shard's part, the workers add or join the parts, and the second pass reads the whole. What
follows a cut through which a gradient flows is the head. Every shard runs all of it, and takes the
gradient of its own part.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lockstep._capture import arithmetic as a
from lockstep._capture.graph import (
    ORIGIN,
    Origin,
    Value,
    concat,
    differentiable_inputs,
    in_order,
    reachable,
    rewritten,
)
from lockstep._capture.placement import Sharded, place_of
from lockstep._capture.sizes import (
    BATCH,
    SAMPLES,
    Size,
    axes_with,
    mentions,
    product,
    quotient,
    substituted,
)

# Of numbers that the workers join in each step.
_MOST_JOINED = 1 << 22
_LINEAR = {
    "reshape",
    "permute",
    "slice",
    "expand",
    "sum",
    "mean",
    "take",
    "detach",
    "concat",
    "add",
    "sub",
}
_PRODUCTS = {"linear", "conv2d", "conv_transpose2d", "recurrent", "linear_cross_entropy"}


class UnsplittableError(Exception):
    """Its message completes "one shard holds the whole batch, since"."""


@dataclass
class _Placed:
    value: Value
    sharded: Sharded | None = None
    is_partial: bool = False
    has_gradient: bool = False
    in_head: bool = False
    cuts: frozenset[Value] = frozenset()
    """The shard's parts of the cuts that it follows."""
    count: Value | None = None
    """For a mean whose divisor is data, the shard's part of that."""

    @property
    def is_replicated(self) -> bool:
        return not (self.sharded or self.is_partial)


@dataclass
class ShardGraph:
    result: Value
    """As in CapturedGraph, like the others."""
    objective: Value
    sums: Value | None = None
    rows: Value | None = None


@dataclass
class _Cuts:
    sums: list[Value] = field(default_factory=list)
    rows: list[Value] = field(default_factory=list)
    places: dict[Value, tuple[str, Size, Size]] = field(default_factory=dict)
    """Of each value that stands for a whole: which list it is in, its start and its width."""
    wholes: dict[Value, Value] = field(default_factory=dict)
    """By the shard's part."""

    def add(self, kind: str, part: Value) -> Value:
        if part in self.wholes:
            return self.wholes[part]
        parts = getattr(self, kind)
        shape = (BATCH,) * (kind == "rows") + part.shape[-1:]
        whole = self.wholes[part] = Value("cut", (), shape)
        self.places[whole] = kind, sum(it.shape[-1] for it in parts), part.shape[-1]
        parts.append(part)
        return whole

    def finish(self, result: Value, objective: Value) -> ShardGraph:
        count, width = (sum(it.shape[-1] for it in parts) for parts in (self.sums, self.rows))
        wholes = {
            "sums": Value("batch_sums", (), (count,), integers=(count,)),
            "rows": Value("batch_rows", (), (BATCH, width), integers=(count, width)),
        }

        def read(old: Value, value: Value) -> Value:
            if old not in self.places:
                return value
            kind, start, size = self.places[old]
            return wholes[kind].slice(-1, start, size)

        result, objective = rewritten([result, objective], read)
        sums, rows = (concat(parts, -1) if parts else None for parts in (self.sums, self.rows))
        return ShardGraph(result, objective, sums, rows)


def _of_batch(value: Value, inputs: Sequence[Value]) -> Value:
    """The same operator, for all the samples of the batch."""
    shape, integers = (substituted(it, {SAMPLES: BATCH}) for it in (value.shape, value.integers))
    return value.altered(inputs=tuple(inputs), shape=shape, integers=integers)


def _random(value: Value, rows: Size, shared: bool) -> Value:
    def uniform() -> Value:
        shape = rows, quotient(product(value.shape), rows)
        return Value("uniform", (), shape, integers=(*shape, int(shared))).reshape(*value.shape)

    if value.op == "uniform":
        return uniform()
    radius = a.unary("power", a.mul(a.unary("log1p", a.mul(uniform(), -1)), -2), 0.5)
    return a.mul(radius, a.unary("cos", a.mul(uniform(), 6.283185307179586)))


class _Partitioner:
    def __init__(
        self, trained: set[str], sizes: Mapping[Size, int], whole: bool, eager: bool
    ) -> None:
        """With `whole`, there is one shard. With `eager`, nothing that follows a cut is sharded."""
        self._trained, self._sizes, self._whole, self._eager = trained, sizes, whole, eager
        self._position = Value("position", (), (), True)
        self._is_first = a.scalar(1) if whole else a.equal(self._position, 0)
        self.cuts = _Cuts()
        self.placed: dict[Value, _Placed] = {}
        self._replicas: dict[Value, _Placed] = {}
        self._needs_data: set[Value] = set()

    def place(self, value: Value) -> None:
        ORIGIN.set(value.origin)
        if value.op in (
            "input",
            "uniform",
            "normal",
            "dropout",
            "state",
        ) or self._needs_data.intersection(value.inputs):
            self._needs_data.add(value)
        if not value.inputs:
            self.placed[value] = self._source(value)
            return
        given = [self.placed[it] for it in value.inputs]
        self.placed[value] = (
            self._as_partial(value, given) or self._locally(value) or self._replicated(value)
        )

    def _source(self, value: Value) -> _Placed:
        axes = [] if self._whole else axes_with(value.shape)
        each = quotient(value.shape[axes[0]], SAMPLES) if len(axes) == 1 else None
        if each is None or mentions(each):
            own = _of_batch(value, ())
            if value.op in ("uniform", "normal"):
                own = _random(own, 1, shared=True)
            return _Placed(own, has_gradient=value.name in self._trained)
        if value.op == "arange":
            return _Placed(a.add(value, a.mul(self._position, each)), Sharded(0))
        if value.op == "input":
            return _Placed(value, Sharded(0))
        return _Placed(_random(value, SAMPLES, shared=False), Sharded(axes[0], None))

    def _derived(
        self, value: Value, new: Value, given: Sequence[_Placed], **place: object
    ) -> _Placed:
        flowing = given[: len(differentiable_inputs(value))]
        return _Placed(
            new,
            has_gradient=any(it.has_gradient for it in flowing),
            cuts=frozenset().union(*(it.cuts for it in given)),
            **place,  # type: ignore[arg-type]
        )

    def _locally(self, value: Value) -> _Placed | None:
        """As an operator of one shard's samples."""
        given = [self.placed[it] for it in value.inputs]
        if self._whole or (not any(it.sharded for it in given) and value.op != "expand"):
            return None
        given = [
            self._replica(it) if at.is_partial else at
            for it, at in zip(value.inputs, given, strict=True)
        ]
        if any(it.in_head or (self._eager and it.cuts) for it in given):
            return None
        new = value.altered(inputs=tuple(it.value for it in given))
        if sharded := place_of(value, [it.sharded for it in given]):
            return self._derived(value, new, given, sharded=sharded)
        first = given[0].sharded
        if value.op in ("sum", "mean") and first and first.axis in value.integers:
            terms = product(value.inputs[0].shape[axis] for axis in value.integers)
            new = new.altered(op="sum")
            new = (
                new if value.op == "sum" else a.div(new, substituted([terms], {SAMPLES: BATCH})[0])
            )
        elif value.op == "linear_cross_entropy":
            # The rows and their labels must run through the samples alike.
            if not first or given[1].sharded not in (first, Sharded(0, None)):
                return None
        elif not (
            value.op == "scatter_add" and first and first.axis == 1 and first == given[1].sharded
        ) or axes_with(value.shape):
            return None
        return self._derived(value, new, given, is_partial=True)

    def _as_partial(self, value: Value, given: list[_Placed]) -> _Placed | None:
        """As an operator that is linear in its partial inputs."""
        op = value.op
        if (
            not any(it.is_partial for it in given)
            or any(it.sharded for it in given)
            or axes_with(value.shape)
        ):
            return None
        if op in ("mul", "div", "keep"):
            return self._scaled(value, given)
        if op == "affine":
            factor, term = value.numbers
            new = a.mul(given[0].value, factor)
            new = a.add(new, a.mul(self._is_first, term)) if term else new
        elif op in _LINEAR:
            new = value.altered(inputs=tuple(map(self.share_of, given)))
        else:
            return None
        counts = {it.count for it in given if it.is_partial}
        return self._derived(
            value, new, given, is_partial=True, count=counts.pop() if len(counts) == 1 else None
        )

    def _scaled(self, value: Value, given: list[_Placed]) -> _Placed | None:
        swaps = (
            value.op == "mul"
            and given[1].is_partial
            and (not given[0].is_partial or not given[0].has_gradient)
        )
        part, factor = given[swaps], self._replica(value.inputs[not swaps])
        if not part.is_partial or factor.in_head:
            return None
        count, by = part.count, factor.value
        if value.op == "div" and factor.cuts:
            # A count of 0 gives 0.
            new = a.keep(a.div(part.value, a.add(by, a.equal(by, 0.0))), by)
            (cut, *others) = factor.cuts
            is_count = not others and cut.shape == (1,) and not self._is_mean(value.inputs[1])
            count = cut if is_count else None
        else:
            new = value.altered(inputs=(part.value, by))
        return self._derived(value, new, [part, factor], is_partial=True, count=count)

    def _is_mean(self, divisor: Value) -> bool:
        """Whether the number of samples goes into it, so that it does not grow with the batch."""
        terms = reachable([divisor], lambda it: () if self.placed[it].sharded else it.inputs)
        return any(
            (it.op == "mean" and self.placed[it].is_partial)
            or (it.op in ("size", "integer") and mentions(it.integers[0]))
            for it in terms
        )

    def _replicated(self, value: Value) -> _Placed:
        given = [self._replica(it) for it in value.inputs]
        flowing = len(differentiable_inputs(value))
        in_head = any(it.in_head for it in given[:flowing])
        has_weights = value.op in _PRODUCTS and any(
            it.has_gradient and not it.in_head for it in given[1:]
        )
        if (
            not self._whole
            and given[0].cuts
            and (value.op == "batch_norm" or (in_head and has_weights))
        ):
            raise UnsplittableError(
                f"{value.origin.layer or value.op} follows an operation across the samples"
            )
        inputs = [
            self._once(it.value) if in_head and it.has_gradient and not it.in_head else it.value
            for it in given
        ]
        new = _of_batch(value, inputs)
        if value.op == "dropout" and not self._whole:
            kept = a.negated(
                a.less(_random(Value("uniform", (), new.shape), 1, True), value.numbers[0])
            )
            new = a.mul(a.keep(inputs[0], kept), 1 / max(1 - value.numbers[0], 1e-30))
        elif value.op == "attention" and value.numbers[1] > 0 and not self._whole and given[0].cuts:
            raise UnsplittableError(f"{value.origin.line} attends across the samples")
        return self._derived(value, new, given, in_head=in_head)

    def _once(self, x: Value) -> Value:
        """The same value, whose gradient only the first shard takes."""
        return a.add(x.detach(), a.keep(a.sub(x, x.detach()), self._is_first))

    def share_of(self, placed: _Placed) -> Value:
        """As a partial value."""
        x = placed.value
        if placed.is_partial or self._whole:
            return x
        if placed.in_head:
            return a.sub(x, a.keep(x.detach(), a.negated(self._is_first)))
        return a.keep(x, self._is_first)

    def _replica(self, value: Value) -> _Placed:
        placed = self.placed[value]
        if placed.is_replicated:
            return placed
        if value not in self._replicas:
            if value not in self._needs_data:
                self._replicas[value] = _Placed(
                    _of_batch(value, [self._replica(it).value for it in value.inputs])
                )
            elif (
                placed.cuts
                and placed.is_partial
                and not any(self.placed[it].sharded for it in value.inputs)
            ):
                # Its terms can be cut where it cannot.
                self._replicas[value] = self._replicated(value)
            else:
                self._replicas[value] = self._cut(value, placed)
        return self._replicas[value]

    def _cut(self, value: Value, placed: _Placed) -> _Placed:
        line = ORIGIN.get().line or "the loss"
        if placed.cuts:
            raise UnsplittableError(f"{line} needs the whole batch twice over")
        own = a.cast(placed.value)
        part, whole = (
            self._joined(own, placed, line) if placed.sharded else self._summed(own, placed)
        )
        whole = a.cast(whole.reshape(*substituted(value.shape, {SAMPLES: BATCH})), value.is_integer)
        return _Placed(
            whole,
            has_gradient=placed.has_gradient,
            in_head=placed.has_gradient,
            cuts=frozenset([part]),
        )

    def _summed(self, own: Value, placed: _Placed) -> tuple[Value, Value]:
        part = own.reshape(product(own.shape))
        whole = self.cuts.add("sums", part)
        return part, a.add(whole, a.sub(part, part.detach())) if placed.has_gradient else whole

    def _joined(self, own: Value, placed: _Placed, line: str) -> tuple[Value, Value]:
        assert placed.sharded
        axis, outer = placed.sharded
        before = product(own.shape[:axis]) * (outer or 1)
        after = quotient(product(own.shape), before * SAMPLES)
        part = own.reshape(before, SAMPLES, after).permute(1, 0, 2).reshape(SAMPLES, before * after)
        whole = self.cuts.add("rows", part)
        joined = sum(product(it.shape) for it in self.cuts.rows)
        if substituted([joined], self._sizes)[0] > _MOST_JOINED:
            raise UnsplittableError(f"{line} needs too much of every sample")
        if placed.has_gradient:
            places = a.add(a.arange(SAMPLES), self._position).reshape(1, SAMPLES, 1)
            change = a.sub(part, part.detach()).with_rank(3)
            spread = change.then("scatter_add", places, shape=(1, *whole.shape), integers=[BATCH])
            whole = a.add(whole, spread.reshape(*whole.shape))
        return part, whole.reshape(BATCH, before, after).permute(1, 0, 2)

    def in_evaluation(self, placed: _Placed) -> tuple[Value, Value]:
        """The shard's part of a metric's sum, and of its count."""
        if placed.count is None:
            return a.mul(self.share_of(placed), BATCH), a.scalar(SAMPLES)
        return a.mul(placed.value, self.cuts.wholes[placed.count].reshape()), placed.count


def _vector(scalars: Sequence[Value]) -> Value:
    return concat([it.detach().reshape(1) for it in scalars], 0)


def _run(
    outputs: Sequence[Value], trained: set[str], sizes: Mapping[Size, int], whole: bool
) -> _Partitioner:
    def attempt(eager: bool) -> _Partitioner:
        partitioner = _Partitioner(trained, sizes, whole, eager)
        for value in in_order(outputs):
            partitioner.place(value)
        ORIGIN.set(Origin("loss"))
        return partitioner

    try:
        return attempt(eager=False)
    except UnsplittableError:
        return attempt(eager=True)


def partition_logits(logits: Value, sizes: Mapping[Size, int], whole: bool) -> ShardGraph:
    partitioner = _run([logits], set(), sizes, whole)
    placed = partitioner.placed[logits]
    if not whole and (placed.cuts or not placed.sharded):
        lines = [it.origin.line for it, at in partitioner.placed.items() if at.cuts]
        raise UnsplittableError(f"{next(iter(lines), 'the module')} mixes the samples")
    return ShardGraph(placed.value, placed.value)


def partition(
    metrics: Sequence[Value],
    training: bool,
    trained: set[str],
    sizes: Mapping[Size, int],
    whole: bool,
) -> ShardGraph:
    """`metrics` are scalars, with the loss first. `sizes` are the largest that the symbols have."""
    partitioner = _run(metrics, trained if training else set(), sizes, whole)
    placed = [partitioner.placed[it] for it in metrics]
    if training:
        shares = [partitioner.share_of(it) for it in placed]
        return partitioner.cuts.finish(_vector(shares), shares[0])
    sums, counts = zip(*map(partitioner.in_evaluation, placed), strict=True)
    result = _vector([*sums, *counts])
    return partitioner.cuts.finish(result, result)

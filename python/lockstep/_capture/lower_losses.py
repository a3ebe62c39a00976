"""The losses whose decompositions would be slow, or would have the wrong gradient at a kink."""

from collections.abc import Callable
from typing import Any

from lockstep._capture import arithmetic as a
from lockstep._capture.graph import Value
from lockstep._capture.heads import head_of
from lockstep._capture.lower_indexing import take, take_along
from lockstep._capture.registry import Call, lowers

NO_REDUCTION, MEAN, SUM = range(3)


def _reduced(
    losses: Value,
    reduction: int,
    weights: Value | None = None,
    total: Callable[[Value], Value] = a.total,
) -> Value:
    if reduction == NO_REDUCTION:
        return losses
    if reduction == SUM:
        return total(losses)
    if weights is None:
        return a.mean(losses)
    count = a.total(weights)
    # A count of 0 gives 0.
    return a.div(total(losses), a.add(count, a.equal(count, 0.0)))


def _classes_last(x: Value) -> Value:
    return x.move(1, -1) if x.rank > 1 else x


def _of_labels(
    scores: Value, offset: Any, labels: Value, weight: Value | None, ignored: int, smoothing: float
) -> tuple[Value, Value]:
    """Each label's loss and weight. The log-probabilities are the scores less the offset."""
    labels = labels.reshape(*labels.shape, 1)
    counts = a.negated(a.equal(labels, ignored))
    labels = a.keep(labels, counts)
    weights = counts if weight is None else a.keep(take(weight, 0, labels), counts)
    losses = a.sub(offset, take_along(scores, scores.rank - 1, labels))
    losses = losses if weight is None else a.mul(losses, weights)
    if smoothing > 0:
        spread = a.sub(offset, scores)
        spread = a.reduce("mean", spread if weight is None else a.mul(spread, weight), [-1])
        losses = a.add(a.mul(losses, 1 - smoothing), a.mul(spread, smoothing))
    return a.keep(losses, counts), weights


@lowers("nll_loss nll_loss_nd nll_loss2d")
def _nll(
    call: Call, x: Value, labels: Value, weight: Value | None, reduction: int, ignored: int
) -> Value:
    x = _classes_last(x)
    call.bounds.append((labels, x.shape[-1], ignored))
    losses, weights = _of_labels(x, 0.0, labels, weight, ignored, 0)
    return _reduced(losses, reduction, weights)


@lowers("cross_entropy_loss")
def cross_entropy(
    call: Call | None,
    x: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    smoothing: float,
) -> Value:
    logits = _classes_last(x)
    _, shifted, offset = a.shifted_log_sum(logits, [-1])
    classes = shifted.shape[-1]
    if target.is_integer:
        if call is not None:
            call.bounds.append((target, classes, ignored))
        losses, weights = _of_labels(shifted, offset, target, weight, ignored, smoothing)

        def fusable_total(losses: Value) -> Value:
            total = a.total(losses)
            if call is not None and weight is None and smoothing == 0:
                call.heads.extend(filter(None, [head_of(logits, target, ignored, total)]))
            return total

        return _reduced(losses, reduction, weights, fusable_total)
    shares = _classes_last(target)
    if smoothing > 0:
        shares = a.add(a.mul(shares, 1 - smoothing), a.div(smoothing, classes))
    terms = a.mul(a.sub(offset, shifted), shares if weight is None else a.mul(shares, weight))
    return _reduced(a.reduce("sum", terms, [-1]), reduction)


@lowers("binary_cross_entropy_with_logits")
def _with_logits(
    _: Call, x: Value, target: Value, weight: Value | None, positive: Value | None, reduction: int
) -> Value:
    missed = a.mul(target, a.unary("softplus", a.mul(x, -1)))
    missed = missed if positive is None else a.mul(missed, positive)
    losses = a.add(missed, a.mul(a.sub(1.0, target), a.unary("softplus", x)))
    return _reduced(losses if weight is None else a.mul(losses, weight), reduction)


@lowers("binary_cross_entropy")
def _binary_cross_entropy(
    _: Call, x: Value, target: Value, weight: Value | None, reduction: int
) -> Value:
    def bounded_log(p: Value) -> Value:
        is_zero = a.equal(p, 0.0)
        return a.add(a.unary("log", a.add(p, is_zero)), a.mul(is_zero, -100))

    hit = a.mul(target, bounded_log(x))
    losses = a.mul(a.add(hit, a.mul(a.sub(1.0, target), bounded_log(a.sub(1.0, x)))), -1)
    return _reduced(losses if weight is None else a.mul(losses, weight), reduction)


@lowers("xlogy")
def _xlogy(_: Call, x: Any, y: Any) -> Value:
    is_zero = a.equal(a.cast(x), 0.0)
    return a.mul(x, a.unary("log", a.where(is_zero, 1.0, a.cast(y))))


@lowers("multi_margin_loss")
def _multi_margin(
    _: Call,
    x: Value,
    labels: Value,
    power: int,
    margin: float,
    weight: Value | None,
    reduction: int,
) -> Value:
    x = x.with_rank(2)
    labels = labels.reshape(x.shape[0], 1)
    excess = a.unary("relu", a.add(a.sub(x, take_along(x, 1, labels)), margin))
    terms = a.keep(
        a.unary("power", excess, power), a.negated(a.equal(a.arange(x.shape[1]), labels))
    )
    terms = terms if weight is None else a.mul(terms, take(weight, 0, labels))
    return _reduced(a.reduce("mean", terms, [1]), reduction)

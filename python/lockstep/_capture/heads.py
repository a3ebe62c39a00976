"""Fuses a language model's head with its cross-entropy, so that the logits are never whole."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lockstep._capture import arithmetic as a
from lockstep._capture.graph import Value, in_order, rewritten
from lockstep._capture.sizes import LENGTHS, SAMPLES, product

# With fewer, the logits are too small to matter.
_LEAST_CLASSES = 1024


class Head(NamedTuple):
    linear: Value
    total: Value
    """The sum of the losses, computed from the logits."""
    fused: Value
    """The same, computed without them."""


def _behind(logits: Value, axis: int) -> tuple[Value, Value] | None:
    """The linear layer that these are a view of, and the same view of its input.

    `axis` is that of the classes.
    """
    op, last = logits.op, logits.rank - 1
    if op == "linear" and axis == last and len(logits.inputs) == 2:
        return logits, logits.inputs[0]
    if op == "permute" and (found := _behind(logits.inputs[0], logits.integers[axis])):
        return found[0], found[1].permute(*logits.integers)
    if op == "slice" and logits.integers[0] != axis and (found := _behind(logits.inputs[0], axis)):
        return found[0], found[1].slice(*logits.integers)
    if op == "reshape" and axis == last:
        source = logits.inputs[0]
        if source.shape[-1:] == logits.shape[-1:] and (found := _behind(source, source.rank - 1)):
            return found[0], found[1].reshape(*logits.shape[:-1], found[1].shape[-1])
    return None


def head_of(logits: Value, labels: Value, ignored: int, total: Value) -> Head | None:
    """The classes are the last axis of the logits."""
    found = _behind(logits, logits.rank - 1)
    if found is None:
        return None
    linear, x = found
    weight, rows = linear.inputs[1], product(x.shape[:-1])
    # A boolean mask selects a number of rows that only the data knows.
    is_selected = not getattr(rows, "free_symbols", set()) <= {SAMPLES, *LENGTHS}
    if weight.op != "state" or weight.shape[0] < _LEAST_CLASSES or is_selected:
        return None
    if ignored >= 0:
        labels = a.where(a.equal(labels, ignored), a.scalar(-1, True), labels)
    x = x.reshape(rows, x.shape[-1])
    fused = x.then("linear_cross_entropy", labels.reshape(rows), weight, shape=())
    return Head(linear, total, fused)


def with_fused_heads(outputs: Sequence[Value], heads: Sequence[Head]) -> list[Value]:
    """A head stays as it is if something else needs its logits, which would be computed twice.

    So does one that is used several times, since each use would keep a gradient of its weight.
    """

    def fuse(chosen: Sequence[Head]) -> list[Value]:
        fused = {it.total: it.fused for it in chosen}
        return rewritten(outputs, lambda old, value: fused.get(old, value))

    uses = Counter(it.linear.inputs[1] for it in heads)
    heads = [it for it in heads if uses[it.linear.inputs[1]] == 1]
    if not heads:
        return list(outputs)
    all_fused = fuse(heads)
    still_needed = set(in_order(all_fused))
    kept = [it for it in heads if it.linear not in still_needed]
    return all_fused if len(kept) == len(heads) else fuse(kept)

"""Makes most exported graphs ready for lowering without tracing them again.

run_decompositions takes twice as long as the export itself. A graph needs it only if it has an
operator without a lowering, or changes a tensor that is still read through another view.
"""

import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node
from torch.multiprocessing.reductions import StorageWeakRef

from lockstep._capture.graph import reachable
from lockstep._capture.registry import lowering_of

_ATEN = torch.ops.aten
_IRREGULAR = {
    _ATEN.bernoulli_.float: _ATEN.bernoulli.p,
    _ATEN.normal_.default: _ATEN.normal_functional.default,
}


def needed_for(outputs: Sequence[Node]) -> set[Node]:
    """It leaves out assertions, and all that only they read."""
    return reachable(outputs, lambda it: it.all_input_nodes)


def _inline_blocks(module: Any) -> None:
    """Those of no_grad, whose results are detached already, and those that turn autocast off."""
    graph = module.graph
    for node in list(graph.nodes):
        name = getattr(node.target, "__name__", "")
        if name == "wrap_with_set_grad_enabled":
            body, *operands = node.args[1:]
        elif name == "wrap_with_autocast" and not node.args[2]:
            body, *operands = node.args[4:]
        else:
            continue
        block = getattr(module, body.target)
        _inline_blocks(block)
        if block.graph.find_nodes(op="get_attr"):
            continue
        given = dict(zip(block.graph.find_nodes(op="placeholder"), operands, strict=True))
        with graph.inserting_before(node):
            results = graph.graph_copy(block.graph, given)
        for user in list(node.users):
            user.replace_all_uses_with(results[user.args[1]])
            graph.erase_node(user)
        graph.erase_node(node)
        graph.erase_node(body)


def _out_of_place(target: Any) -> Any:
    name, _, overload = target.__name__.partition(".")
    if target in _IRREGULAR or not name.endswith("_") or name.startswith("__"):
        return _IRREGULAR.get(target)
    return getattr(getattr(_ATEN, name[:-1], None), overload, None)


def _functional_targets(program: ExportedProgram) -> dict[Node, Any] | None:
    """For the operators that work in place. None if something else would see such a change."""
    places = {node: place for place, node in enumerate(program.graph.nodes)}
    last_read: dict[StorageWeakRef, int] = defaultdict(int)
    targets = {}
    for node, place in places.items():
        value = node.meta.get("val")
        storage = StorageWeakRef(value.untyped_storage()) if isinstance(value, Tensor) else None
        if hasattr(node.target, "_schema") and node.target._schema.is_mutable:
            targets[node] = _out_of_place(node.target)
            if storage is None or targets[node] is None or last_read[storage] > place:
                return None
        if storage is not None:
            # The caller sees what becomes of an input. The job itself counts BatchNorm's batches.
            is_seen = node.op == "placeholder" and not node.name.endswith("num_batches_tracked")
            readers = [len(places)] if is_seen else [places[it] for it in node.users]
            last_read[storage] = max([last_read[storage], *readers])
    return targets


def take_shortcut(program: ExportedProgram) -> bool:
    """Whether it can now be lowered. If not, it still computes the same."""
    _inline_blocks(program.graph_module)
    program.graph_module.recompile()
    targets = _functional_targets(program)
    if targets is None or program.graph.find_nodes(op="get_attr"):
        return False
    for node in needed_for([program.graph.output_node()]):
        target = targets.get(node, node.target)
        is_plain = node.op != "call_function" or target is operator.getitem
        is_size = not hasattr(target, "_schema") or target.__name__.startswith("sym_")
        if not (is_plain or is_size or lowering_of(target)):
            return False
    for node, target in targets.items():
        # The two may have other defaults, as bernoulli's have.
        changing: Any = node.target
        rest = changing._schema.arguments[len(node.args) :]
        defaults = {it.name: it.default_value for it in rest if it.default_value is not None}
        node.target, node.kwargs = target, {**defaults, **node.kwargs}
    return True

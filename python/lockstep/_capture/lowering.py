"""Walks an exported graph, and gives the same in lockstep's operators."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.fx.node import map_aggregate

from lockstep._capture import arithmetic as a
from lockstep._capture.export import Exported
from lockstep._capture.graph import (
    ORIGIN,
    NeedsFixedSizesError,
    Origin,
    UnsupportedError,
    Value,
    in_order,
)
from lockstep._capture.heads import Head, with_fused_heads
from lockstep._capture.registry import Call, lowering_of, stores_integers
from lockstep._capture.selections import without_selections
from lockstep._capture.shortcut import needed_for
from lockstep._capture.sizes import Shape, Size, plain, product

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# A larger constant is computed in each step, where that can be done, and is not stored.
_MOST_FOLDED = 1 << 18


@dataclass
class Lowered:
    outputs: dict[str, Value]
    causes: list[str]
    """For a refusal."""
    needs_fixed_sizes: bool = False
    bounds: list[tuple[Value, int, int | None]] = field(default_factory=list)
    """As in a Call."""


def is_state(tensor: Tensor) -> bool:
    """Other tensors of a state dict, such as indices and masks, are constants."""
    return tensor.is_floating_point() and tensor.numel() > 0 and bool(tensor.isfinite().all())


def _origin(node: Node) -> Origin:
    layer = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("",))[0]
    layer = layer.removeprefix("module").removeprefix(".") if layer.startswith("module") else "loss"
    return Origin(layer, node.meta.get("custom", {}).get("line", ""))


def _fitted(value: Value, shape: Shape, dtype: torch.dtype) -> Value:
    value = a.cast(value, stores_integers(dtype))
    grows = value.rank <= len(shape) and product(value.shape) != product(shape)
    return value.expand(*shape) if grows else value.reshape(*shape)


class _Lowerer:
    def __init__(
        self,
        exported: Exported,
        inputs: Sequence[Value],
        state: Mapping[int, Value],
        tensors: Mapping[str, Tensor],
    ) -> None:
        self._exported, self._inputs, self._state, self._tensors = (
            exported,
            iter(inputs),
            state,
            tensors,
        )
        self._specs = {it.arg.name: it for it in exported.program.graph_signature.input_specs}
        self._values: dict[Node, Any] = {}
        self._constants: dict[int, tuple[Tensor, Value]] = {}
        self._sizes: dict[Any, Size] = {}
        self.heads: list[Head] = []
        self.result = Lowered({}, list(exported.causes))

    def _size(self, size: Any) -> Size:
        if not isinstance(size, _SYMBOLIC):
            return size
        expression = size.node.expr
        if expression not in self._sizes:
            self._sizes[expression] = plain(expression.xreplace(self._exported.symbols))
        return self._sizes[expression]

    def _shape(self, tensor: Tensor) -> Shape:
        return tuple(map(self._size, tensor.shape))

    def value_of(self, argument: Any) -> Any:
        """Constant tensors stay PyTorch's for as long as they can be folded."""
        found = self._values[argument] if isinstance(argument, Node) else argument
        if not isinstance(found, Tensor):
            return found
        if id(found) not in self._constants:
            self._constants[id(found)] = found, a.constant(found)
        return self._constants[id(found)][1]

    def visit(self, node: Node) -> None:
        ORIGIN.set(_origin(node))
        example = node.meta.get("val")
        try:
            if node.op == "placeholder":
                self._values[node] = self._placeholder(node)
            elif node.target is operator.getitem:
                self._values[node] = self._values[node.args[0]][node.args[1]]  # type: ignore[index]
            elif isinstance(example, (*_SYMBOLIC, int, float)):
                self._values[node] = self._number(node, example)
            else:
                self._values[node] = self._call(node, example)
        except UnsupportedError as error:
            self.result.causes.append(f"{ORIGIN.get().line}: {error}")
            self.result.needs_fixed_sizes |= isinstance(error, NeedsFixedSizesError)
            self._values[node] = map_aggregate(example, self._dummy_value)

    def _dummy_value(self, example: Any) -> Any:
        """It lets the walk go on to the other causes."""
        if not isinstance(example, Tensor):
            return 1
        return Value("uniform", (), self._shape(example), stores_integers(example.dtype))

    def _placeholder(self, node: Node) -> Any:
        spec = self._specs[node.name]
        if spec.kind == InputKind.USER_INPUT:
            return next(self._inputs)
        tensor = self._tensors.get(spec.target or "")
        tensor = self._exported.program.constants[spec.target or ""] if tensor is None else tensor
        if not isinstance(tensor, Tensor):
            raise UnsupportedError(f"the object {spec.target}")
        return self._state.get(id(tensor)) or tensor.detach().cpu()

    def _number(self, node: Node, example: Any) -> Any:
        if node.target is torch.ops.aten._local_scalar_dense.default:
            source = self._values[node.all_input_nodes[0]]
            return source.item() if isinstance(source, Tensor) else source.detach().reshape()
        given = [self._values[it] if isinstance(it, Node) else it for it in node.args]
        if not str(node.target).startswith("aten.sym_") and any(
            isinstance(it, Value) for it in given
        ):
            ops = {
                operator.add: a.add,
                operator.sub: a.sub,
                operator.mul: a.mul,
                operator.truediv: a.div,
            }
            if node.target not in ops:
                raise UnsupportedError("this use of item(); keep the number in a tensor")
            return ops[node.target](*given)
        return self._size(example)

    def _call(self, node: Node, example: Any) -> Any:
        target: Any = node.target
        examples = list(example) if isinstance(example, Sequence) else [example]
        lowering = lowering_of(target)
        given = [self._values[it] for it in node.all_input_nodes]
        is_random = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
        if (
            all(isinstance(it, Tensor | int | float) for it in given)
            and hasattr(target, "_schema")
            and not is_random
        ):
            is_small = all(
                not isinstance(it, Tensor) or product(self._shape(it)) <= _MOST_FOLDED
                for it in examples
            )
            if (is_small or lowering is None) and not target.__name__.startswith(
                ("empty", "new_empty", "recurrent")
            ):
                constants, options = map_aggregate(
                    (node.args, node.kwargs),
                    lambda it: self._values[it] if isinstance(it, Node) else it,
                )
                return target(*constants, **options)
        if lowering is None or any(it.is_complex() for it in examples if isinstance(it, Tensor)):
            name = getattr(target, "__name__", str(target)).partition(".")[0]
            raise UnsupportedError(
                f"the operator {name}" if lowering is None else "complex numbers"
            )
        schema = target._schema.arguments
        arguments = [
            *node.args,
            *(node.kwargs.get(it.name, it.default_value) for it in schema[len(node.args) :]),
        ]
        dtypes = [
            getattr(it.meta.get("val"), "dtype", None) if isinstance(it, Node) else None
            for it in arguments
        ]
        shapes = [self._shape(it) for it in examples]
        call = Call(target, shapes, examples[0].dtype, dtypes, self.result.bounds, self.heads)
        if all(0 in shape for shape in shapes):
            results: Any = [Value("empty", (), shape) for shape in shapes]
        else:
            results = lowering(call, *map_aggregate(arguments, self.value_of))
            results = [results] if isinstance(results, Value) else results
        # Nothing reads the further results that a lowering leaves out.
        pairs = zip(results, examples, strict=False)
        fitted = [
            it
            if it.op in ("state", "empty") and len(examples) > 1
            else _fitted(it, self._shape(like), like.dtype)
            for it, like in pairs
        ]
        return fitted if isinstance(example, Sequence) else fitted[0]


def lower(
    exported: Exported,
    inputs: Sequence[Value],
    state: Mapping[int, Value],
    tensors: Mapping[str, Tensor],
) -> Lowered:
    """`state` is by the id of each tensor, and `tensors` by the names that export knows."""
    program = exported.program
    ends = list(
        zip(program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True)
    )
    changes = [
        (spec.target or "", node)
        for spec, node in ends
        if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
    ]
    changes = [(name, node) for name, node in changes if not name.endswith("num_batches_tracked")]
    outputs = [node for spec, node in ends if spec.kind == OutputKind.USER_OUTPUT]
    needed = needed_for([*outputs, *(node for _, node in changes)])
    lowerer = _Lowerer(exported, inputs, state, tensors)
    for node in program.graph.nodes:
        if node in needed or node.op == "placeholder":
            lowerer.visit(node)
    result = lowerer.result
    for name, node in changes:
        if lowerer.value_of(node) is not state.get(id(tensors.get(name))):
            result.causes.append(
                f"{_origin(node).line}: a forward pass that changes {name.removeprefix('module.')}"
            )
    values = [lowerer.value_of(node) for node in outputs]
    result.causes += [f"{it.origin.line}: {it.op}" for it in in_order(values) if " " in it.op]
    values = with_fused_heads(values, lowerer.heads)
    try:
        result.outputs = dict(zip(exported.names, without_selections(values), strict=True))
    except UnsupportedError as error:
        result.causes.append(str(error))
    return result

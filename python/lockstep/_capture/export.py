"""Exports an objective with torch.export, and says for which sizes the result holds."""

import functools
import itertools
import logging
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from io import StringIO
from typing import Any

import sympy
import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from lockstep._api import Error
from lockstep._capture import lower_elementwise, lower_layers, lower_losses  # noqa: F401
from lockstep._capture.graph import UnsupportedError
from lockstep._capture.objective import Objective
from lockstep._capture.registry import lowering_of
from lockstep._capture.shortcut import take_shortcut
from lockstep._capture.sizes import Shape, Size, substituted
from lockstep._capture.tracing import Tracing, symbolic_len, users_line

# Its schema does not say so, so a functional graph cannot have it.
_CHANGES_BUFFERS = {torch.ops.aten.batch_norm.default}


class RefusalError(Error):
    def __init__(self, causes: Sequence[str]) -> None:
        self.causes = [cause.removeprefix(": ") for cause in dict.fromkeys(causes)]
        lines = "".join(f"\n  {cause}" for cause in self.causes)
        super().__init__(
            "INVALID_ARGUMENT", f"lockstep cannot train this module, because of:{lines}"
        )


@dataclass
class Exported:
    program: ExportedProgram
    names: list[str]
    """Of its outputs."""
    symbols: dict[Size, Size]
    """Ours, by export's."""
    fixed: set[Size]
    """Those of ours that should have varied, but that the module's code has fixed."""
    guards: list[Any]
    causes: list[str]
    """For a refusal."""

    def fails_for(self, values: Mapping[Size, Sequence[int]]) -> set[Size]:
        """The symbols for some of whose values the module's code takes another path."""
        failed = set(self.fixed)
        for guard in self.guards:
            symbols = sorted(guard.free_symbols & values.keys(), key=str)
            # Export sets 1 apart for the sake of strides, which mean nothing here.
            choices = [[it for it in values[symbol] if it > 1] for symbol in symbols]
            few = [it[:: 1 + len(it) // 32] + it[-1:] if len(symbols) > 1 else it for it in choices]
            for chosen in itertools.product(*few):
                if (
                    guard.xreplace(dict(zip(symbols, map(sympy.Integer, chosen), strict=True)))
                    == sympy.false
                ):
                    failed.update(symbols)
                    break
        return failed


@contextmanager
def _quietly() -> Iterator[None]:
    """Export prints whole graphs when it fails."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stderr(StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


@functools.cache
def _decompositions() -> dict[Any, Any]:
    table = torch.export.default_decompositions().materialize()
    return {op: it for op, it in table.items() if lowering_of(op) is None or op in _CHANGES_BUFFERS}


def _untie_unused_buffers(program: ExportedProgram) -> None:
    """All uses of a shared buffer go to one of its names, but a change to it must have no other."""
    names = program.graph_signature.inputs_to_buffers
    for node in program.graph.find_nodes(op="placeholder"):
        if not node.users and names.get(node.name) in program.state_dict:
            program.state_dict[names[node.name]] = program.state_dict[names[node.name]].clone()


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    _untie_unused_buffers(program)
    program = program.run_decompositions(dict(_decompositions()))
    for _ in range(2):
        missing = {it.target for it in program.graph.nodes if lowering_of(it.target) is None}
        further = {op: decomposition_table[op] for op in missing if op in decomposition_table}
        further = {
            op: it
            for op, it in further.items()
            if not op.__name__.startswith(("sym_", "_assert", "nonzero"))
        }
        if not further:
            break
        program = program.run_decompositions(_decompositions() | further)
    return program


def _cause_of(error: Exception) -> str:
    line = users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
    if isinstance(error, UnsupportedError):
        return f"{line}: {error}"
    if isinstance(error, GuardOnDataDependentSymNode):
        return f"{line}: a branch or a size that depends on the data; use torch.where"
    return (
        f"{line}: what torch.export cannot trace ({str(error).strip().partition(chr(10))[0][:300]})"
    )


def export(
    objective: Objective,
    training: bool,
    fields: Sequence[tuple[Shape, torch.dtype]],
    sizes: Mapping[Size, int],
) -> Exported:
    """The symbols in the fields' shapes may vary. `sizes` has an example of each."""
    # Each is a tensor of its own, since export would merge one that is given twice.
    examples = tuple(torch.zeros(substituted(shape, sizes), dtype=dtype) for shape, dtype in fields)
    dynamic = tuple(
        {i: Dim.AUTO for i, it in enumerate(shape) if not isinstance(it, int)}
        for shape, _ in fields
    )
    tracing = Tracing()
    try:
        objective.context = lambda: tracing
        with objective.borrowed(training), symbolic_len(objective.namespaces()), _quietly():
            with torch.fx.traceback.preserve_node_meta():
                raw = torch.export.export(
                    objective, examples, dynamic_shapes=(dynamic,), strict=False
                )
            program = raw if take_shortcut(raw) else _decomposed(raw)
    except Error:
        raise
    except Exception as error:
        raise RefusalError([*tracing.causes, _cause_of(error)]) from error
    finally:
        objective.context = Objective.context
    names = list(program.call_spec.out_spec.context)
    exported = Exported(program, names, {}, set(), [], tracing.causes)
    for each in dict.fromkeys((raw, program)):
        _match_symbols(each, [shape for shape, _ in fields], exported)
    return exported


def _match_symbols(program: ExportedProgram, shapes: Sequence[Shape], exported: Exported) -> None:
    given = set(program.graph_signature.user_inputs)
    inputs: list[Tensor] = [
        it.meta["val"] for it in program.graph.nodes if it.name in given and it.op == "placeholder"
    ]
    environment = None
    for tensor, shape in zip(inputs, shapes, strict=True):
        for theirs, ours in zip(tensor.shape, shape, strict=True):
            if isinstance(ours, int):
                continue
            symbol = theirs.node.expr if isinstance(theirs, torch.SymInt) else None
            if not isinstance(symbol, sympy.Symbol):
                exported.fixed.add(ours)
            elif exported.symbols.setdefault(symbol, ours) != ours:
                exported.fixed |= {ours, exported.symbols[symbol]}
            else:
                environment = theirs.node.shape_env  # type: ignore[attr-defined]
    for guard in environment.guards if environment else ():
        condition = environment.replace(guard.expr).xreplace(exported.symbols)  # type: ignore[union-attr]
        if not (isinstance(condition, sympy.Ne) and condition.rhs in (0, 1)):
            exported.guards.append(condition)

"""Writes graphs as a CapturedProgram, in the metadata of a file of weights."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import sympy
import torch
from safetensors.torch import save_file
from torch import Tensor

from lockstep._api import Error, message
from lockstep._capture.graph import NeedsFixedSizesError, Value, in_order
from lockstep._capture.partition import ShardGraph
from lockstep._capture.sizes import BATCH, LENGTHS, SAMPLES, Size, plain

# The program lies in a safetensors header, in base64. Larger constants are frozen tensors.
_LARGEST_PROGRAM = 11 << 20
_ROOM_FOR_CONSTANTS = 4 << 20
_INT32 = torch.iinfo(torch.int32)


def element_type(dtype: torch.dtype) -> str:
    narrow = dtype in (torch.bool, torch.uint8)
    return "ELEMENT_TYPE_" + (
        "FLOAT32" if dtype.is_floating_point else "UINT8" if narrow else "INT32"
    )


class _Sizes:
    """Numbers each size of a graph once."""

    def __init__(self, graph: Any) -> None:
        self._sizes, self._numbers = graph.sizes, dict[Size, int]()

    def _add(self, kind: str, **fields: int) -> int:
        self._sizes.add(kind=f"KIND_{kind}", **fields)
        return len(self._sizes) - 1

    def number_of(self, size: Size) -> int:
        size = plain(size)
        if size not in self._numbers:
            self._numbers[size] = self._write(size)
        return self._numbers[size]

    def _write(self, size: Size) -> int:
        if isinstance(size, int):
            return self._add("UNSPECIFIED", number=size)
        if size in (SAMPLES, BATCH):
            return self._add("SHARD_SAMPLES" if size == SAMPLES else "BATCH_SAMPLES")
        if size in LENGTHS:
            return self._add("LENGTH", number=LENGTHS.index(size))
        name, parts = type(size).__name__, list(size.args)
        if name in ("Pow", "PowByNatural") and parts[1].is_Integer and parts[1] > 0:
            name, parts = "Mul", [parts[0]] * int(parts[1])
        elif name in ("Mod", "PythonMod"):
            whole = self._add(
                "FLOOR_DIVIDE", left=self.number_of(parts[0]), right=self.number_of(parts[1])
            )
            taken = self._add("MULTIPLY", left=whole, right=self.number_of(-parts[1]))
            return self._add("ADD", left=self.number_of(parts[0]), right=taken)
        elif name == "Mul" and size.as_numer_denom()[1] != 1:
            name, parts = "FloorDiv", list(size.as_numer_denom())
        elif name not in ("FloorDiv", "CleanDiv"):
            parts.sort(key=sympy.default_sort_key)
        kinds = {"Add": "ADD", "Mul": "MULTIPLY", "Max": "MAXIMUM", "Min": "MINIMUM"}
        kinds |= {"FloorDiv": "FLOOR_DIVIDE", "CleanDiv": "FLOOR_DIVIDE"}
        if name not in kinds:
            raise NeedsFixedSizesError(
                "a size that depends on the data" if name == "Symbol" else f"{name} of a size"
            )
        number = self.number_of(parts[0])
        for part in parts[1:]:
            number = self._add(kinds[name], left=number, right=self.number_of(part))
        return number


def check_size(size: Size) -> None:
    """Raises a NeedsFixedSizesError for one that a program cannot express."""
    _Sizes(message("CapturedGraph")).number_of(size)


class ProgramWriter:
    def __init__(self, **fields: Any) -> None:
        self.program = message("CapturedProgram", **fields)
        self.tensors: dict[str, Tensor] = {}
        """Those that the file holds beside the program."""
        self._states: dict[str, int] = {}
        self._constants: dict[bytes, tuple[str, int]] = {}
        self._room = _ROOM_FOR_CONSTANTS

    def add_state(self, name: str, tensor: Tensor, role: str) -> None:
        self._states[name] = len(self.program.tensors)
        self.program.tensors.add(name=name, shape=tensor.shape, role=f"ROLE_{role}")
        self.tensors[name] = tensor.detach().to("cpu", torch.float32).contiguous()

    def add_constant(self, tensor: Tensor, name: str = "") -> tuple[str, int]:
        """Returns the operator that reads it, and its number. `name` is the state dict's for it."""
        tensor = tensor.detach().cpu()
        if tensor.is_floating_point():
            stored = tensor.float()
        else:
            stored = (
                tensor.byte()
                if tensor.dtype in (torch.bool, torch.uint8)
                else tensor.long().clamp(_INT32.min, _INT32.max).int()
            )
        data = stored.contiguous().numpy().tobytes()
        key = hashlib.sha256(f"{stored.dtype} {stored.shape}".encode() + data).digest()
        if key not in self._constants:
            if (
                len(data) > self._room
                and not name
                and stored.is_floating_point()
                and stored.isfinite().all()
            ):
                self.add_state(f"constant.{len(self._constants)}", stored.clone(), "FROZEN")
                self._constants[key] = "state", len(self.program.tensors) - 1
            else:
                self._room -= len(data)
                self._constants[key] = "constant", len(self.program.constants)
                self.program.constants.add(
                    shape=stored.shape, type=element_type(stored.dtype), data=data
                )
        if name:
            self.program.constants[self._constants[key][1]].names.append(name)
        return self._constants[key]

    def add_graph(self, graph: ShardGraph, **fields: Any) -> None:
        written = self.program.graphs.add(**fields)
        ends = {name: value for name, value in vars(graph).items() if value is not None}
        sizes, numbers, known = _Sizes(written), dict[Value, int](), dict[Any, int]()
        for value in in_order(ends.values()):
            op, integers = value.op, value.integers
            if op == "state":
                integers = (self._states[value.name],)
            elif value.data is not None:
                op, *integers = self.add_constant(value.data)  # type: ignore[assignment]
            inputs = tuple(numbers[it] for it in value.inputs)
            # Equal nodes are one, unless each draws random numbers or moves statistics.
            is_unique = op in ("uniform", "dropout", "attention", "batch_norm")
            key = value if is_unique else (op, inputs, tuple(integers), repr(value.numbers))
            if key not in known:
                known[key] = len(written.nodes)
                written.nodes.add(
                    op=op,
                    inputs=inputs,
                    integers=map(sizes.number_of, integers),
                    numbers=value.numbers,
                    layer=value.origin.layer,
                )
            numbers[value] = known[key]
        for name, value in ends.items():
            setattr(written, name, numbers[value])

    def save(self, file: Path) -> None:
        encoded = self.program.SerializeToString(deterministic=True)
        if len(encoded) > _LARGEST_PROGRAM:
            cause = f"take {len(encoded) >> 20} MiB, and the limit is {_LARGEST_PROGRAM >> 20}"
            raise Error("INVALID_ARGUMENT", f"the module's graphs, constants and schedule {cause}")
        save_file(
            self.tensors, file, {"lockstep.program": "1:" + base64.b64encode(encoded).decode()}
        )

"""Lets the same call of `fit` find its job again after the module has taken the run's weights.

A job is told from others by its starting weights, and loading overwrites those in the module. So
each load leaves a marker beside the job's program, which has them. The marker lists the tensors
that were loaded, and is named by a hash of their values.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from lockstep._capture.objective import Objective
from lockstep._prepare import PROGRAM_FILE, Request


def _marker_name(state: Mapping[str, Tensor], names: Sequence[str]) -> str:
    digest = hashlib.sha256()
    for name in names:
        digest.update(f"{name} {tuple(state[name].shape)}\0".encode())
        digest.update(state[name].detach().to("cpu", torch.float32).contiguous().numpy().data)
    return f"loaded-{digest.hexdigest()}.json"


def mark_loaded(tensors: Mapping[str, Tensor], inputs: Path) -> None:
    """`inputs` is the folder of the program that the tensors were trained from."""
    names = sorted(tensors)
    # A full disk must not cost the caller a finished run.
    with suppress(OSError):
        (inputs / _marker_name(tensors, names)).write_text(json.dumps(names), "utf-8")


def _replaced(request: Request, run: Path) -> list[tuple[Tensor, Tensor]]:
    """Each tensor that the run has overwritten, and its start. Empty if any has changed since."""
    markers = list(run.glob("fit-inputs/*/loaded-*.json"))
    loss = request.loss if callable(request.loss) else None
    state = Objective(request.module, loss, {}, tuple).state() if markers else {}
    usable = {name for name, it in state.items() if not it.is_meta}
    for marker in markers:
        try:
            names = json.loads(marker.read_bytes())
        except ValueError:
            # Its process was killed while it wrote it.
            continue
        if usable.issuperset(names) and marker.name == _marker_name(state, names):
            with safe_open(marker.with_name(PROGRAM_FILE), "pt") as file:
                return [(state[it], file.get_tensor(it)) for it in set(names) & set(file.keys())]
    return []


@contextmanager
def with_start_weights(request: Request, run: Path) -> Iterator[None]:
    """Meanwhile, a module whose weights came from this run has those that the run started from."""
    replaced = _replaced(request, run)
    own = [(tensor, tensor.data) for tensor, _ in replaced]
    try:
        for tensor, start in replaced:
            tensor.data = start.to(tensor)
        yield
    finally:
        for tensor, data in own:
            tensor.data = data

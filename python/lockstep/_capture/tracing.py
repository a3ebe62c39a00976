"""What happens to a module's calls while torch.export traces them.

Export would lose no_grad, fix the length of a recurrent layer and drop its dropout, and fix the
batch size at any len(). Here those are mended, and each call gets the line that made it.
"""

import builtins
import math
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import torch.fx.traceback
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from lockstep._capture.graph import UnsupportedError

_LIBRARIES = tuple(str(Path(it).parent) + "/" for it in (torch.__file__, Path(__file__).parent))
_CELLS = {torch.lstm: 0, torch.gru: 1, torch.rnn_tanh: 2, torch.rnn_relu: 3}


def users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of them that is neither PyTorch's nor lockstep's, as FILE:LINE."""
    for frame, line in frames:
        file = frame.f_code.co_filename
        if not file.startswith(_LIBRARIES) and not file.endswith(("contextlib.py", "<string>")):
            return f"{file}:{line}"
    return ""


@torch.library.custom_op("lockstep::recurrent", mutates_args=())
def _recurrent(
    projected: Tensor,
    hidden: Tensor,
    memory: Tensor,
    weight: Tensor,
    bias: Tensor,
    cell: int,
    backwards: bool,
) -> Tensor:
    raise UnsupportedError("a recurrent layer of constants")


@_recurrent.register_fake
def _(projected: Tensor, hidden: Tensor, *_: Any) -> Tensor:
    return projected.new_empty(projected.shape[0] + 1, *hidden.shape)


def _run_recurrent(
    cell: int, x: Tensor, start: Any, weights: Any, *options: Any
) -> tuple[Tensor, ...]:
    if isinstance(start, Tensor) and not start.is_floating_point():
        raise UnsupportedError("packed sequences; pad them, and mask the loss")
    has_bias, layers, dropout, training, bidirectional, batch_first = options
    hidden, memory = start if cell == 0 else (start, start)
    each, directions = 4 if has_bias else 2, 1 + bidirectional
    if len(weights) != each * layers * directions:
        raise UnsupportedError("an LSTM with proj_size")
    x = x.transpose(0, 1) if batch_first else x
    hiddens, memories = [], []
    for layer in range(layers):
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            given, recalled, *biases = weights[each * index : each * (index + 1)]
            biases = biases or [None, given.new_zeros(given.shape[0])]
            backwards = index % directions == 1
            projected = functional.linear(x, given, biases[0])
            steps = _recurrent(
                projected, hidden[index], memory[index], recalled, biases[1], cell, backwards
            )
            outputs.append(steps[:-1])
            hiddens.append(steps[0 if backwards else -2])
            memories.append(steps[-1])
        x = functional.dropout(torch.cat(outputs, 2), dropout, training and layer + 1 < layers)
    ends = [torch.stack(hiddens), torch.stack(memories)][: 2 if cell == 0 else 1]
    return x.transpose(0, 1) if batch_first else x, *ends


def _embedding_bag(
    indices: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    *,
    mode: str = "mean",
    **options: Any,
) -> Tensor:
    if options.get("max_norm") is not None or options.get("scale_grad_by_freq"):
        raise UnsupportedError("an embedding bag with max_norm or scale_grad_by_freq")
    rows, padding = functional.embedding(indices, weight), options.get("padding_idx")
    if options.get("per_sample_weights") is not None:
        rows = rows * options["per_sample_weights"][..., None]
    members = (
        torch.ones_like(indices, dtype=torch.bool)
        if padding is None
        else indices != padding % len(weight)
    )
    if indices.dim() == 1 and offsets is not None:
        places = torch.arange(indices.shape[0])
        ends = functional.pad(offsets[1:], (0, 1), value=2**31 - 1)
        members = members & (offsets[:, None] <= places) & (places < ends[:, None])
        members = members[:-1] if options.get("include_last_offset") else members
    count = members.sum(-1, keepdim=True)
    if mode == "max":
        return rows.masked_fill(~members[..., None], -torch.inf).amax(-2).masked_fill(count == 0, 0)
    sums = members.to(rows.dtype) @ rows if rows.dim() == 2 else (rows * members[..., None]).sum(1)
    return sums if mode == "sum" else sums / count.clamp(min=1)


def _instance_norm(
    x: Tensor,
    running_mean: Any = None,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    **_: Any,
) -> Tensor:
    if running_mean is not None:
        raise UnsupportedError("instance norm with running statistics")
    return functional.group_norm(x, x.shape[1], weight, bias, eps)


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _gaussian_nll(
    mean: Tensor,
    target: Tensor,
    var: Any,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """PyTorch's own branches on whether the variance is negative."""
    var = var if isinstance(var, Tensor) else torch.full_like(mean, var)
    var = var[..., None] if var.dim() < mean.dim() else var
    var = var + (var.clamp(min=eps) - var).detach()
    losses: Tensor = (var.log() + (mean - target) ** 2 / var + full * math.log(2 * math.pi)) / 2
    return _reduced(losses, reduction)


def _cross_entropy(scores: Tensor, target: Tensor, **options: Any) -> Tensor:
    """For probabilities, PyTorch's own fixes the batch size."""
    is_legacy = options["size_average"] is not None or options["reduce"] is not None
    if not target.is_floating_point() or is_legacy:
        return functional.cross_entropy(scores, target, **options)
    if scores.dim() > 1:
        scores, target = scores.movedim(1, -1), target.movedim(1, -1)
    smoothing, weight = options["label_smoothing"], options["weight"]
    shares = target * (1 - smoothing) + smoothing / scores.shape[-1]
    terms = scores.log_softmax(-1) * (shares if weight is None else shares * weight)
    return _reduced(-terms.sum(-1), options["reduction"])


def _fill_diagonal(x: Tensor, value: float) -> Tensor:
    return x.masked_fill_(torch.arange(x.shape[0])[:, None] == torch.arange(x.shape[1]), value)


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    functional.cross_entropy: _cross_entropy,
    functional.embedding_bag: _embedding_bag,
    functional.instance_norm: _instance_norm,
    functional.gaussian_nll_loss: _gaussian_nll,
}


class Tracing(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.causes: list[str] = []
        self._coin: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("__get__", "size", "dim"):
            result = func(*args, **kwargs or {})
            is_data = getattr(getattr(func, "__self__", None), "__name__", "") == "data"
            return args[0].detach() if is_data else result
        line = users_line(traceback.walk_stack(sys._getframe(1)))
        if name == "register_hook":
            self.causes.append(f"{line}: a hook on a gradient")
        # LayerDrop asks this even when it is off.
        is_toss = name in ("lt", "__lt__") and args[0] is self._coin
        if is_toss and isinstance(args[1], int | float) and args[1] == 0:
            return False
        with torch.fx.traceback.annotate({"line": line}):
            result = self._call(func, args, kwargs or {})
            # The forward of an autograd.Function has no gradients either, but has a backward.
            blocked = torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()
            if blocked and not torch.is_grad_enabled():
                result = tree_map_only(
                    Tensor, lambda it: it.detach() if it.is_floating_point() else it, result
                )
        if func is torch.rand:
            self._coin = result
        return result

    def _call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func in _CELLS:
            return _run_recurrent(_CELLS[func], *args)
        if func is Tensor.fill_diagonal_ and args[0].dim() == 2 and len(args) == 2 and not kwargs:
            return _fill_diagonal(*args)
        return _REPLACEMENTS.get(func, func)(*args, **kwargs)


@contextmanager
def symbolic_len(namespaces: Iterable[dict[str, Any]]) -> Iterator[None]:
    """Within these modules' globals, the len() of a tensor may vary."""

    def length(it: Any) -> Any:
        return it.shape[0] if isinstance(it, Tensor) and it.dim() > 0 else builtins.len(it)

    patched = list({id(it): it for it in namespaces if "len" not in it}.values())
    for namespace in patched:
        namespace["len"] = length
    try:
        yield
    finally:
        for namespace in patched:
            del namespace["len"]

"""A job's `loss` section in PyTorch, for a module that the job does not treat as a classifier."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from lockstep._api import Error

_VIEWS = {"view", "reshape", "flatten", "squeeze", "contiguous", "clone", "float", "to"}


def scores_of(output: Any) -> Tensor:
    """The first tensor, beside any auxiliary heads."""
    while not isinstance(output, Tensor):
        output = next(iter(output.values() if hasattr(output, "values") else output))
    return output


class SoftmaxInputs(TorchFunctionMode):
    """Remembers what went into each softmax over the classes, also through views of its result."""

    def __init__(self) -> None:
        super().__init__()
        # A view of an input is made only on demand, so that no unused operator is traced.
        self._found: dict[int, tuple[Tensor, Callable[[], Tensor]]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result, name = func(*args, **kwargs), getattr(func, "__name__", "")
        if name in ("softmax", "special_softmax"):
            x = args[0] if args else kwargs["input"]
            dim = args[1] if len(args) > 1 else kwargs.get("dim")
            if x.dim() > 1 and (x.dim() != 3 if dim is None else dim % x.dim() == 1):
                self._found[id(result)] = result, lambda: x
        elif name in _VIEWS and args and id(args[0]) in self._found:
            source = self._found[id(args[0])][1]
            self._found[id(result)] = result, lambda: func(source(), *args[1:], **kwargs)
        return result

    def logits_of(self, scores: Tensor) -> Tensor:
        return self._found[id(scores)][1]() if id(scores) in self._found else scores


class JobLoss:
    """It takes logits, and computes what the job would for a classifier."""

    def __init__(self, section: Mapping[str, Any], module: nn.Module) -> None:
        if section.get("balanced"):
            raise Error(
                "INVALID_ARGUMENT",
                "loss.balanced: is only for a classifier without metrics; give class_weights",
            )
        self._section, self._module = section, module
        self._by_class = {
            key: torch.tensor(section[key])
            for key in ("class_weights", "pos_weight")
            if section.get(key)
        }
        self.one_hot_classes = 0
        """Set once it has expanded labels, whose range nothing else then checks."""

    def __call__(self, logits: Tensor, labels: Tensor, *_: Tensor) -> Tensor:
        if self._section["kind"] != "cross_entropy":
            return self._sigmoid_loss(logits, self._targets(logits, labels))
        if logits.dim() > 1 and logits.shape[1] == 1:
            raise Error(
                "INVALID_ARGUMENT",
                "loss: is cross-entropy, which is always 0 for a module that gives one score; "
                "give loss=nn.BCEWithLogitsLoss() for two classes, or nn.MSELoss() for regression",
            )
        # The validation loss is not weighted.
        weights = self._by_class.get("class_weights") if self._module.training else None
        return functional.cross_entropy(
            logits,
            labels if labels.is_floating_point() else labels.long(),
            None if weights is None else weights.to(logits.dtype),
            label_smoothing=self._section["label_smoothing"],
        )

    def _targets(self, logits: Tensor, labels: Tensor) -> Tensor:
        if labels.shape == logits.shape:
            targets, choices = labels.to(logits.dtype), 2
        elif labels.dim() == 1 and logits.dim() == 2 and logits.shape[1] > 1:
            choices = self.one_hot_classes = int(logits.shape[1])
            targets = (labels[:, None] == torch.arange(choices)).to(logits.dtype)
        else:
            raise Error(
                "INVALID_ARGUMENT",
                f"loss: {self._section['kind']} needs a target for each score, or the index of one "
                f"of several classes, but a sample's scores are {tuple(logits.shape[1:])} "
                f"and its targets {tuple(labels.shape[1:])}",
            )
        smoothing: float = self._section["label_smoothing"]
        return targets * (1 - smoothing) + smoothing / choices

    def _sigmoid_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        section, weights = self._section, self._by_class.get("pos_weight")
        if weights is not None:
            weights = weights.to(logits.dtype).reshape(-1, *[1] * (logits.dim() - 2))
        each = functional.binary_cross_entropy_with_logits(
            logits, targets, pos_weight=weights, reduction="none"
        )
        if section["kind"] == "focal" and section["gamma"] > 0:
            wrong = targets * (-logits).sigmoid() + (1 - targets) * logits.sigmoid()
            # A power below 1 has no slope at 0.
            each = each * wrong.clamp(min=1e-20) ** section["gamma"]
        if section["kind"] == "focal" and section["alpha"] >= 0:
            each = each * (targets * (2 * section["alpha"] - 1) + (1 - section["alpha"]))
        return each.mean()

"""A module with its loss and metrics, as one function of a batch's fields."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from lockstep._api import Error
from lockstep._capture.job_loss import JobLoss, SoftmaxInputs, scores_of

Batch = tuple[Tensor, ...] | dict[str, Tensor]


def _scalar(value: Any, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise Error(
            "INVALID_ARGUMENT", f"{name}: must give a tensor, but gave {type(value).__name__}"
        )
    return value.float() if not value.is_floating_point() else value


class Objective(nn.Module):
    """Its result has the loss and then each metric; or, for a classifier, only its logits."""

    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    """What the forward pass runs within."""

    def __init__(
        self,
        module: nn.Module,
        loss: Callable[..., Any] | None,
        metrics: Mapping[str, Callable[..., Any]],
        arrange: Callable[[Sequence[Tensor]], Batch],
    ) -> None:
        """`arrange` makes a batch of the fields. Tuples with no loss make a classifier."""
        super().__init__()
        self.module, self.criterion = module, loss
        self._metrics, self._arrange = dict(metrics), arrange
        for name, it in (*self.named_parameters(), *self.named_buffers()):
            if nn.parameter.is_lazy(it):
                raise Error(
                    "INVALID_ARGUMENT",
                    f"{name}: is lazy and not initialised; call its layer on one batch first",
                )

    def forward(self, *fields: Tensor) -> dict[str, Tensor]:
        with self.context():
            batch = self._arrange(fields)
            softmaxes = SoftmaxInputs() if isinstance(self.criterion, JobLoss) else None
            if isinstance(batch, dict):
                arguments: tuple[Any, ...] = (self.module(**self.accepted(batch)), batch)
            else:
                with softmaxes or nullcontext():
                    arguments = (self.module(batch[0]), *batch[1:])
            if self.criterion is None and not isinstance(batch, dict):
                return {"logits": scores_of(arguments[0]).reshape(batch[0].shape[0], -1)}
            # A job's loss has its own softmax, as it has for a classifier.
            output = softmaxes.logits_of(scores_of(arguments[0])) if softmaxes else arguments[0]
            results = self._losses(
                self.criterion(output, *arguments[1:]) if self.criterion else self._own_loss(output)
            )
            for name, metric in self._metrics.items():
                results[name] = _scalar(metric(*arguments), f"metrics: {name}").mean()
            return results

    def accepted(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """The others are for the loss alone."""
        parameters = inspect.signature(self.module.forward).parameters
        takes_any = any(it.kind == it.VAR_KEYWORD for it in parameters.values())
        return {name: it for name, it in batch.items() if takes_any or name in parameters}

    @staticmethod
    def _own_loss(output: Any) -> Any:
        loss = (
            output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", output)
        )
        if isinstance(loss, Tensor) and loss.dim() == 0:
            return loss
        raise Error(
            "INVALID_ARGUMENT",
            "loss: is needed, since the module gives neither a scalar nor a `loss`; "
            "has the data no labels?",
        )

    @staticmethod
    def _losses(given: Any) -> dict[str, Tensor]:
        named = dict(given) if isinstance(given, Mapping) else {"loss": given}
        loss = _scalar(named.pop("loss", None), "loss")
        if not all(isinstance(size, int) and size == 1 for size in loss.shape):
            raise Error(
                "INVALID_ARGUMENT", "loss: must give one number for the batch, such as a mean"
            )
        return {
            "loss": loss.reshape(()),
            **{name: _scalar(it, f"loss: {name}").mean() for name, it in named.items()},
        }

    def state(self) -> dict[str, Tensor]:
        """Under the module's own names. A loss module's start with `criterion.`."""
        state = {
            name: it
            for name, it in self.module.state_dict(keep_vars=True).items()
            if isinstance(it, Tensor)
        }
        if isinstance(self.criterion, nn.Module):
            own = {id(it) for it in state.values()}
            state |= {
                name: it
                for name, it in self.criterion.named_parameters("criterion")
                if id(it) not in own
            }
        return state

    def namespaces(self) -> list[dict[str, Any]]:
        """The globals of the code that it runs, where that is not PyTorch's."""
        classes = {base for it in self.modules() for base in type(it).__mro__}
        found = [vars(sys.modules[it.__module__]) for it in classes if it.__module__ in sys.modules]
        functions = [
            *(it.forward for it in self.modules()),
            self.criterion,
            *self._metrics.values(),
        ]
        found += [it.__globals__ for it in functions if hasattr(it, "__globals__")]  # type: ignore[union-attr]
        foreign = ("torch", "builtins", "lockstep", "typing", "abc")
        return [it for it in found if it.get("__name__", "").partition(".")[0] not in foreign]

    @contextmanager
    def borrowed(self, training: bool, dtype: torch.dtype = torch.float32) -> Iterator[None]:
        """Puts the module on the CPU in this mode and type, and afterwards leaves it as it was.

        A copy would not do, since a loss may use the module's own parameters.
        """
        layers = [(it, it.training, dict(it._buffers)) for it in self.modules()]
        tensors = [(it, it.data) for it in (*self.parameters(), *self.buffers())]
        configs = [
            it.config
            for it in self.modules()
            if getattr(getattr(it, "config", None), "use_cache", False)
        ]
        validates = Distribution._validate_args
        try:
            # Its checks are branches on the data.
            Distribution.set_default_validate_args(False)
            # Layers in evaluation mode within a module that trains are meant to stay so.
            if not training or not self.module.training:
                self.module.train(training)
            for tensor, data in tensors:
                wanted = dtype if data.is_floating_point() else data.dtype
                tensor.data = data.to("cpu", wanted, copy=not isinstance(tensor, nn.Parameter))
            for config in configs:
                config.use_cache = False  # type: ignore[union-attr]
            with torch.random.fork_rng(devices=[]), torch.enable_grad():
                yield
        finally:
            Distribution.set_default_validate_args(validates)
            for config in configs:
                config.use_cache = True  # type: ignore[union-attr]
            for tensor, data in tensors:
                tensor.data = data
            for layer, was_training, buffers in layers:
                layer.training = was_training
                layer._buffers.update(buffers)

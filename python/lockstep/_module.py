"""A PyTorch module as ONNX that trains as the module does, and the way back."""

import copy
import io
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from lockstep._api import Error

_STATISTICS = ("running_mean", "running_var")


def _refuse(cause: str) -> Error:
    return Error("INVALID_ARGUMENT", f"the module's state does not map back: {cause}")


def _scores(output: Any) -> torch.Tensor:
    """The first tensor, beside any auxiliary heads."""
    while not isinstance(output, torch.Tensor):
        output = next(iter(output.values() if hasattr(output, "values") else output))
    return output


class Exported:
    """Works on a copy, so that the module is as it was until `load_into`."""

    def __init__(self, module: nn.Module, shape: tuple[int, ...]) -> None:
        self._copy = copy.deepcopy(module).cpu().float()
        # Layers in evaluation mode within a module that trains are meant to stay so.
        if not module.training:
            self._copy.train()
        self._start = {name: value.clone() for name, value in self._copy.state_dict().items()}
        # The first batch is traced and the second checks, so they must differ in size too.
        self._traced, self.samples = torch.rand(7, *shape, generator=torch.Generator()).split(
            [3, 4]
        )
        with torch.random.fork_rng(devices=[]):
            self._learned = self._find_what_training_changes()
            self._model = self._trace()
        self._copy.load_state_dict(self._start)

    def _find_what_training_changes(self) -> set[str]:
        try:
            scores = _scores(self._copy(self._traced))
        except (RuntimeError, ValueError, AssertionError) as error:
            cause = f"cannot take samples of {tuple(self._traced.shape[1:])}: {error}"
            raise Error("INVALID_ARGUMENT", f"the module {cause}") from error
        if not scores.requires_grad:
            raise Error("INVALID_ARGUMENT", "the module has no weights to train")
        self._copy.zero_grad()
        scores.sum().backward()
        learned = {name for name, it in self._copy.named_parameters() if it.grad is not None}
        counters = set()
        for prefix, layer in self._copy.named_modules():
            if not isinstance(layer, _BatchNorm) or not layer.training:
                continue
            if layer.momentum is None or not layer.track_running_stats:
                raise _refuse(f"{prefix} needs a momentum, and running statistics")
            start = prefix + "." if prefix else ""
            counters.add(layer.num_batches_tracked)
            if layer.num_batches_tracked != self._start[start + "num_batches_tracked"]:
                learned |= {start + name for name in _STATISTICS}
        for name, buffer in self._copy.named_buffers():
            moved = name in self._start and not torch.equal(buffer, self._start[name])
            if moved and name not in learned and buffer not in counters:
                raise _refuse(f"its forward pass changes {name}")
        return learned

    def _trace(self) -> onnx.ModelProto:
        file = io.BytesIO()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                # Without its weights there is nothing for the exporter to fold, merge or rename.
                torch.onnx.export(
                    self._copy,
                    (self._traced,),
                    file,  # type: ignore[arg-type]
                    dynamo=False,
                    export_params=False,
                    do_constant_folding=False,
                    training=torch.onnx.TrainingMode.PRESERVE,
                    opset_version=20,
                )
            except RuntimeError as error:
                cause = str(error).split("\n")[0]
                raise Error("INVALID_ARGUMENT", f"PyTorch cannot export it: {cause}") from error
        return onnx.load_from_string(file.getvalue())

    def save(self, file: Path) -> None:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        # Tied weights have several names, of which the exporter takes the first.
        names = [value.name for value in model.graph.input if value.name in self._start]
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(self._start[name].numpy(), name) for name in names
        )
        parameters = dict(self._copy.named_parameters())
        state = [name for name in names if name in parameters or name.endswith(_STATISTICS)]
        frozen = [name for name in state if name not in self._learned]
        lists = {"lockstep.state": "\n".join(state), "lockstep.frozen": "\n".join(frozen)}
        onnx.helper.set_model_props(model, lists)
        onnx.save(model, file, save_as_external_data=True, location=file.name + ".data")

    def check_tensors(self, listing: list[dict[str, Any]]) -> None:
        """`listing` is that of `lockstep inspect`."""
        changing = {it["name"] for it in listing if it["role"] in ("trained", "statistic")}
        if lost := sorted(self._learned - changing):
            raise _refuse(f"the exported model does not train {', '.join(lost[:5])}")

    def check_logits(self, logits: torch.Tensor) -> None:
        """`logits` are lockstep's for `samples`, from before any final softmax."""
        with torch.no_grad():
            wanted = _scores(self._copy.eval()(self.samples)).reshape(len(logits), -1)
        slack = 1e-3 * wanted.abs().max() + 1e-6
        forms = (logits, logits.log_softmax(1), logits.softmax(1))
        if not any(it.shape == wanted.shape and (it - wanted).abs().max() <= slack for it in forms):
            raise Error(
                "INVALID_ARGUMENT",
                "the exported model's logits are not the module's; does its forward pass branch "
                "on the data, the batch's size or `training`?",
            )

    def load_into(self, module: nn.Module, weights: Path) -> None:
        trained = load_file(weights)
        state = module.state_dict()
        for name in self._learned:
            state[name].copy_(trained[name])
            if name.endswith("running_mean"):
                counter = name.removesuffix("running_mean") + "num_batches_tracked"
                state[counter].add_(trained.get(counter, 0))

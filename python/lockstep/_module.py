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
_COUNTER = "num_batches_tracked"


def _refuse(cause: str) -> Error:
    return Error("INVALID_ARGUMENT", f"the module's state does not map back: {cause}")


def scores_of(output: Any) -> torch.Tensor:
    """The first tensor, beside any auxiliary heads."""
    while not isinstance(output, torch.Tensor):
        output = next(iter(output.values() if hasattr(output, "values") else output))
    return output


def _needed(graph: onnx.GraphProto) -> set[str]:
    """The values that its first output depends on."""
    needed = {graph.output[0].name}
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
    return needed


def save(model: onnx.ModelProto, file: Path) -> None:
    onnx.save(model, file, save_as_external_data=True, location=file.name + ".data")


def runs_on_bytes(module: nn.Module, shape: tuple[int, ...]) -> bool:
    trial = copy.deepcopy(module).cpu().float().eval()
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            trial(torch.ones(2, *shape, dtype=torch.uint8))
    except (RuntimeError, ValueError, TypeError, AssertionError):
        return False
    return True


class Exported:
    """Works on a copy, so that the module is as it was until `load_into`."""

    def __init__(self, module: nn.Module, shape: tuple[int, ...]) -> None:
        self._copy = copy.deepcopy(module).cpu().float()
        # Layers in evaluation mode within a module that trains are meant to stay so.
        if not module.training:
            self._copy.train()
        self._start = {name: value.clone() for name, value in self._copy.state_dict().items()}
        # A copy of a parameter has none.
        self._hooks = {
            name: list((it._backward_hooks or {}).values())
            for name, it in module.named_parameters()
        }
        # The checks take other samples, in batches of other sizes.
        self._traced = torch.rand(3, *shape, generator=torch.Generator())
        with torch.random.fork_rng(devices=[]):
            self._learned = self._find_what_training_changes()
            self._model = self._trace()
        self._copy.load_state_dict(self._start)

    def _find_what_training_changes(self) -> set[str]:
        try:
            scores = scores_of(self._copy(self._traced))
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
            if layer.num_batches_tracked != self._start[start + _COUNTER]:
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

    def reference(self, dtype: torch.dtype = torch.float32) -> nn.Module:
        """A new copy of the module, as it would train."""
        module = copy.deepcopy(self._copy).to(dtype)
        for name, parameter in module.named_parameters():
            parameter.grad = None
            for hook in self._hooks.get(name, ()):
                parameter.register_hook(hook)
        return module

    def to_onnx(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        # Tied weights have several names, of which the exporter takes the first.
        names = [value.name for value in model.graph.input if value.name in self._start]
        parameters = dict(self._copy.named_parameters())
        aliases = self._find_aliases()
        # The rest of the state dict goes along, so that the run's weights load into the module.
        read = _needed(model.graph)
        others = [
            name
            for name, value in self._start.items()
            if name not in aliases and value.numel() > 0 and not name.endswith(_COUNTER)
        ]
        names += [name for name in others if name not in names]
        state = [name for name in names if name in parameters or name.endswith(_STATISTICS)]
        state += [
            n
            for n in others
            if n not in read and n not in state and self._start[n].is_floating_point()
        ]
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(self._start[name].numpy(), name) for name in names
        )
        frozen = [name for name in state if name not in self._learned]
        lists = {"lockstep.state": "\n".join(state), "lockstep.frozen": "\n".join(frozen)}
        if kept := [name for name in others if name not in state or name not in read]:
            lists["lockstep.kept"] = "\n".join(kept)
        if aliases:
            lists["lockstep.aliases"] = "\n".join(map("\t".join, aliases.items()))
        onnx.helper.set_model_props(model, lists)
        return model

    def _find_aliases(self) -> dict[str, str]:
        first: dict[int, str] = {}
        tensors = self._copy.state_dict(keep_vars=True)
        names = {name: first.setdefault(id(tensor), name) for name, tensor in tensors.items()}
        return {alias: name for alias, name in names.items() if alias != name}

    def check_tensors(self, listing: list[dict[str, Any]]) -> None:
        """`listing` is that of `lockstep inspect`."""
        changing = {it["name"] for it in listing if it["role"] in ("trained", "statistic")}
        if lost := sorted(self._learned - changing):
            raise _refuse(f"the exported model does not train {', '.join(lost[:5])}")

    def load_into(self, module: nn.Module, weights: Path) -> None:
        trained = load_file(weights)
        state = module.state_dict()
        for name in self._learned:
            state[name].copy_(trained[name])
            if name.endswith("running_mean"):
                counter = name.removesuffix("running_mean") + _COUNTER
                state[counter].add_(trained.get(counter, 0))

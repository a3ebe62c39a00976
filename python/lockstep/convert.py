"""Turns a .pt or .pth state dict into safetensors, without running code from it."""

import argparse
import os
import pickle
import re
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lockstep._api import Error

# Where training scripts keep the weights among their other things.
_KEYS = ("state_dict", "model_state_dict", "model", "net")
# What DistributedDataParallel and torch.compile put before every name.
_WRAPPERS = ("module.", "_orig_mod.")
# Where a Lightning module usually keeps its network.
_ATTRIBUTES = ("model.", "net.", "network.")
# torchvision's published files for DenseNet and ViT have older names.
_RENAMED = (
    (r"(denselayer\d+\.(?:norm|conv))\.([12])\.", r"\1\2."),
    (r"(encoder_layer_\d+\.mlp)\.linear_1\.", r"\1.0."),
    (r"(encoder_layer_\d+\.mlp)\.linear_2\.", r"\1.3."),
)


class _Ignored:
    """Takes the place of any class or function that a file names, so that none of them runs."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _load(source: Path) -> Any:
    import torch

    # Earlier versions could be made to run code even so.
    if torch.__version__ < "2.6":
        raise Error("FAILED_PRECONDITION", "converting safely needs PyTorch 2.6 or later")
    try:
        # The zip format lists them. Training scripts of the older one saved their arguments.
        names = ["argparse.Namespace"]
        if zipfile.is_zipfile(source):
            names = torch.serialization.get_unsafe_globals_in_checkpoint(source)
        stubs: list[Any] = [(type("Ignored", (_Ignored,), {}), name) for name in names]
        with source.open("rb") as file, torch.serialization.safe_globals(stubs):
            return torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError, TypeError):
        cause = "is damaged, or holds more than tensors; save only the module's state_dict()"
        raise Error("INVALID_ARGUMENT", f"{source}: {cause}") from None


def convert(source: str | os.PathLike[str], target: str | os.PathLike[str] | None = None) -> Path:
    """Returns the new file, which by default lies beside the old one. It replaces no file."""
    import torch
    from safetensors.torch import save_file

    source = Path(source)
    target = Path(target or source.with_suffix(".safetensors"))
    if target.exists():
        raise Error("ALREADY_EXISTS", f"{target} is there already")
    state = _load(source)
    is_lightning = isinstance(state, Mapping) and "pytorch-lightning_version" in state
    in_checkpoint = isinstance(state, Mapping) and "state_dict" in state
    for key in _KEYS:
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    items = list(state.items()) if isinstance(state, Mapping) else []
    if not items or not all(isinstance(n, str) and isinstance(t, torch.Tensor) for n, t in items):
        raise Error("INVALID_ARGUMENT", f"{source}: holds no state dict, even under {_KEYS}")
    for attribute in _ATTRIBUTES if is_lightning else ():
        # Beside it may be the buffers of losses and metrics.
        own = [item for item in items if item[0].startswith(attribute)]
        if not any(tensor.dim() > 1 for name, tensor in items if not name.startswith(attribute)):
            items = own or items
    names = [name for name, _ in items]
    for wrapper in (_WRAPPERS + (_ATTRIBUTES if in_checkpoint else ())) * 2:
        if all(name.startswith(wrapper) for name in names):
            names = [name.removeprefix(wrapper) for name in names]
    for old, new in _RENAMED:
        names = [re.sub(old, new, name) for name in names]
    # Tied tensors become copies, since the format has no way to share them.
    tensors = (tensor.detach().clone(memory_format=torch.contiguous_format) for _, tensor in items)
    partial = target.with_name(f".partial-{os.getpid()}")
    partial.touch()
    try:
        save_file(dict(zip(names, tensors, strict=True)), partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    return target


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lockstep.convert", description=__doc__)
    parser.add_argument("source")
    parser.add_argument("target", nargs="?", help="default: beside it, as .safetensors")
    options = parser.parse_args()
    try:
        print(convert(options.source, options.target))
    except (Error, OSError) as error:
        print(f"lockstep: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()

"""PyTorch's optimizers and schedulers, as a job's settings."""

import copy
import glob
import math
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lockstep._api import Error

_ADAM = ("betas", "eps")
_KINDS = {
    "torch.SGD": ("sgd", "momentum", "nesterov"),
    "torch.Adam": ("adam", *_ADAM),
    "torch.AdamW": ("adamw", *_ADAM),
    "torch.RMSprop": ("rmsprop", "alpha", "eps", "momentum", "centered"),
    "torch.Adadelta": ("adadelta", "rho", "eps"),
    "torch.Adagrad": ("adagrad", "lr_decay", "initial_accumulator_value", "eps"),
    "timm.Lion": ("lion", "betas"),
    "timm.Lamb": ("lamb", *_ADAM),
}
# Each changes the arithmetic in a way that no job has, unless it is off.
_UNSUPPORTED = (
    "amsgrad",
    "maximize",
    "dampening",
    "caution",
    "trust_clip",
    "always_adapt",
    "decoupled_decay",
    "corrected_weight_decay",
)
_MOST_RATES = 1_000_000


def _refuse(argument: str, cause: str) -> Error:
    return Error("INVALID_ARGUMENT", f"{argument}: {cause}")


def _plain(value: Any) -> Any:
    return (
        [_plain(it) for it in value]
        if isinstance(value, tuple | list)
        else value.item()
        if isinstance(value, Tensor)
        else value
    )


def _shared_settings(optimizer: Optimizer) -> dict[str, Any]:
    own = type(optimizer)
    name = f"{own.__module__.partition('.')[0]}.{own.__name__}"
    if name not in _KINDS:
        raise _refuse(
            "optimizer", f"{own.__name__} is not supported; the choices are {', '.join(_KINDS)}"
        )
    kind, *keys = _KINDS[name]
    found = []
    for group in optimizer.param_groups:
        unsupported = [key for key in _UNSUPPORTED if group.get(key)]
        unsupported += [
            f"{key}=False"
            for key in ("bias_correction", "grad_averaging")
            if not group.get(key, True)
        ]
        if unsupported:
            raise _refuse("optimizer", f"{unsupported[0]} is not supported")
        settings = {
            "kind": "adamw" if group.get("decoupled_weight_decay") else kind,
            **{key: _plain(group[key]) for key in keys},
        }
        found.append(
            settings | ({"clip_norm": group["max_grad_norm"]} if group.get("max_grad_norm") else {})
        )
    for key, value in found[0].items():
        if any(it.get(key) != value for it in found):
            raise _refuse(
                "optimizer", f"its groups may differ in lr and weight_decay, but not in {key}"
            )
    return found[0]


def _patterns(own: set[str], names: list[str]) -> list[str]:
    """Whole modules where they will do, since a job's size is limited."""
    others = {
        name[: i + 1] for name in names if name not in own for i, it in enumerate(name) if it == "."
    }
    shortest = (
        next(
            (name[:i] for i, it in enumerate(name) if it == "." and name[: i + 1] not in others),
            name,
        )
        for name in sorted(own)
    )
    return [glob.escape(it) for it in dict.fromkeys(shortest)]


def optimizer_section(
    optimizer: Optimizer, rates: list[float], state: Mapping[str, Tensor]
) -> dict[str, Any]:
    """`rates` are its groups', which a schedule multiplies."""
    if any(float(it.get("step", 1)) > 0 for it in optimizer.state.values() if it):
        raise _refuse("optimizer", "has taken steps, whose moments would be lost; give a new one")
    shared = _shared_settings(optimizer)
    names = {id(tensor): name for name, tensor in reversed(list(state.items()))}
    groups = []
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        if any(id(it) not in names for it in group["params"]):
            raise _refuse(
                "optimizer", "has a parameter that is neither the module's nor the loss module's"
            )
        patterns = _patterns(
            {names[id(it)] for it in group["params"] if it.numel() > 0}, list(names.values())
        )
        settings = {"lr": rate, "weight_decay": float(group["weight_decay"])}
        groups += [
            {"match": patterns[i : i + 1000], **settings} for i in range(0, len(patterns), 1000)
        ]
    usual = {"lr": max(rates), "weight_decay": float(optimizer.param_groups[0]["weight_decay"])}
    return {**shared, **usual, "groups": [it for it in groups if it | usual != it]}


def rates_of(optimizer: Optimizer) -> list[float]:
    return [float(group["lr"]) for group in optimizer.param_groups]


def follow_schedule(scheduler: Any, optimizer: Any, count: int) -> tuple[list[float], list[float]]:
    """Each group's highest rate in this many periods, and what multiplies all of those in each."""
    if isinstance(scheduler, ReduceLROnPlateau):
        raise _refuse("schedule", "ReduceLROnPlateau depends on the run, and is not supported")
    if id(getattr(scheduler, "optimizer", None)) != id(optimizer):
        raise _refuse(
            "schedule", "must be a job's section, or a scheduler of the optimizer that is given"
        )
    if count > _MOST_RATES:
        raise _refuse(
            "schedule", f"would be stepped {count:,} times, and the limit is {_MOST_RATES:,}"
        )
    # The copy shares the parameters, and leaves the caller's scheduler where it is.
    own = copy.deepcopy(
        scheduler, {id(it): it for group in optimizer.param_groups for it in group["params"]}
    )
    settings, rows = _shared_settings(optimizer), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for period in range(count):
            try:
                own.step() if period > 0 else None
            except ValueError as error:
                raise _refuse("schedule", f"ends before the job does: {error}") from None
            rows.append(rates_of(own.optimizer))
            if period < 64 and _shared_settings(own.optimizer) != settings:
                raise _refuse("schedule", "changes the momentum; give it cycle_momentum=False")
    rates = torch.tensor(rows, dtype=torch.float64)
    highest = rates.amax(0)
    factors = rates[:, highest.argmax()] / (highest.max() or math.inf)
    if not torch.allclose(factors[:, None] * highest, rates, rtol=1e-6, atol=0):
        raise _refuse("schedule", "must change the rates of all groups in proportion")
    return highest.tolist(), factors.tolist()

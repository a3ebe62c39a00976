"""Refuses the arguments of `fit` that come from other libraries' habits, and says what to write."""

from collections.abc import Mapping
from typing import Any

from lockstep._api import Error

_OTHER_NAMES = {
    "criterion": "loss",
    "loss_fn": "loss",
    "lr_scheduler": "schedule",
    "scheduler": "schedule",
    "validation_data": "eval_data",
}


def check_arguments(
    data: Any, eval_data: Any, loss: Any, metrics: Any, job: Mapping[str, Any]
) -> None:
    def refuse(cause: str) -> None:
        raise Error("INVALID_ARGUMENT", cause)

    if "model" in job:
        refuse("model: is the module; freeze with requires_grad_(False)")
    for name in job.keys() & _OTHER_NAMES.keys():
        refuse(f"{name}: is called {_OTHER_NAMES[name]} here")
    for name, value in {"loss": loss, **job}.items():
        if isinstance(value, type):
            refuse(f"{name}: must be an instance, such as {value.__name__}(...), and not the class")
    if metrics and not (isinstance(metrics, Mapping) and all(map(callable, metrics.values()))):
        refuse('metrics: must be a dict of functions, such as {"mae": nn.functional.l1_loss}')
    shapes = [tuple(getattr(it, "shape", ())) for it in (data, eval_data)]
    if (
        all(len(it) > 0 and isinstance(it[0], int) for it in shapes)
        and shapes[0][0] == shapes[1][0]
        and len(shapes[0]) != len(shapes[1])
    ):
        refuse("data: takes the inputs and the targets as one tuple, as in fit(module, (x, y))")

"""What a client is told of a sweep."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, get_args

from lockstep._job import State

_TRIAL_STATES = "PENDING", "PENDING", "RUNNING", "SUCCEEDED", "PRUNED", "FAILED", "CANCELLED"


@dataclass(frozen=True)
class Sweep:
    """The fields mean what those of `lockstep sweeps --json` do."""

    id: str
    name: str
    owner: str
    state: State
    metric: str
    trials: int
    ended_trials: int
    pruned_trials: int
    best_job: str
    """Empty until a trial has run to its end."""
    best_settings: dict[str, Any] = field(hash=False)
    error: str

    @property
    def ended(self) -> bool:
        """Whether the sweep has succeeded, failed or been cancelled."""
        return self.state in ("SUCCEEDED", "FAILED", "CANCELLED")


def _settings(trial: Any) -> dict[str, Any]:
    settings = {}
    for key, _, text in (it.partition("=") for it in trial.settings):
        settings[key] = text
        with suppress(ValueError):
            settings[key] = json.loads(text)
    return settings


def sweep_from(it: Any) -> Sweep:
    return Sweep(
        id=it.id,
        name=it.spec.name,
        owner=it.owner,
        state=get_args(State)[it.state - 1],
        metric=it.spec.metric,
        trials=it.trials,
        ended_trials=it.ended_trials,
        pruned_trials=it.pruned_trials,
        best_job=it.best.job,
        best_settings=_settings(it.best),
        error=it.failure.message,
    )


def row_of_trial(it: Any) -> dict[str, Any]:
    row = {"trial": it.number, "job": it.job, "state": _TRIAL_STATES[it.state], **_settings(it)}
    if it.HasField("evaluation"):
        scores = it.evaluation.eval
        row |= {"epoch": it.evaluation.epoch, "eval_loss": scores.loss}
        row |= {f"eval_{name}": value for name, value in sorted(scores.metrics.items())}
    return row | {"error": it.error}

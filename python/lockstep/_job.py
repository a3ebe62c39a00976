"""What a client is told of a job."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

State = Literal["QUEUED", "RUNNING", "PAUSED", "SUCCEEDED", "FAILED", "CANCELLED"]


@dataclass(frozen=True)
class Evaluation:
    """Each metric is both an item and an attribute. A classifier's are `top1` and `top5`.

    Accuracies are fractions. All is 0 before a job's first evaluation.
    """

    samples: int
    loss: float
    metrics: dict[str, float] = field(hash=False)

    def __getitem__(self, name: str) -> float:
        before = {"top1": 0.0, "top5": 0.0} if self.samples == 0 else {}
        return {"samples": self.samples, "loss": self.loss, **before, **self.metrics}[name]

    def __getattr__(self, name: str) -> float:
        if "metrics" in vars(self):
            with suppress(KeyError):
                return self[name]
        raise AttributeError(f"the evaluation has no metric {name!r}")


@dataclass(frozen=True)
class Job:
    """The fields mean what those of a run's summary do."""

    id: str
    project: str
    name: str
    owner: str
    priority: int
    state: State
    waiting_for: str
    steps: int
    total_steps: int
    samples_per_second: float
    tokens_per_second: float
    train_loss: float
    eval: Evaluation
    reproducible: bool
    weights_sha256: str
    workers: int
    recoveries: int
    error: str
    tags: tuple[str, ...]
    notes: str
    sweep: str

    @property
    def ended(self) -> bool:
        """Whether the job has succeeded, failed or been cancelled."""
        return self.state in ("SUCCEEDED", "FAILED", "CANCELLED")


@dataclass(frozen=True)
class Update:
    """What `Client.watch` yields."""

    job: Job
    notes: tuple[str, ...]
    """The new lines of its history."""


def job_from(it: Any) -> Job:
    progress, scores = it.progress, it.progress.eval
    return Job(
        id=it.id,
        project=it.spec.project,
        name=it.spec.name,
        owner=it.owner,
        priority=it.spec.priority,
        state=get_args(State)[it.state - 1],
        waiting_for=it.waiting_for,
        steps=progress.steps,
        total_steps=progress.total_steps,
        samples_per_second=progress.samples_per_second,
        tokens_per_second=progress.tokens_per_second,
        train_loss=progress.train_loss,
        eval=Evaluation(scores.samples, scores.loss, dict(scores.metrics)),
        reproducible=not it.provenance.guarantee_lost,
        weights_sha256=it.weights_sha256,
        workers=it.workers,
        recoveries=it.recoveries,
        error=it.failure.message,
        tags=tuple(it.tags),
        notes=it.notes,
        sweep=it.trial.sweep,
    )

"""A run's curves, under the tags that TensorBoard shows, and as rows for pandas."""

import bisect
import struct
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lockstep._api import Connection

Row = dict[str, float]
Point = tuple[int, float, float]
"""A step, its time in seconds since 1970, and a value."""


def _shortest(value: float) -> float:
    """Curves are float32, and an accuracy of 0.95 should not read 0.949999988."""
    for digits in (6, 7, 8):
        short = float(f"{value:.{digits}g}")
        if struct.unpack("f", struct.pack("f", short))[0] == value:
            return short
    return float(f"{value:.9g}")


class Series:
    def __init__(self) -> None:
        self.steps, self.times, self.values = array("q"), array("d"), array("f")

    def cut(self, step: int) -> None:
        """Drops that step, and those after it."""
        kept = bisect.bisect_left(self.steps, step)
        del self.steps[kept:], self.times[kept:], self.values[kept:]

    def after(self, step: int) -> Iterator[Point]:
        for i in range(bisect.bisect_right(self.steps, step), len(self.steps)):
            yield self.steps[i], self.times[i], _shortest(self.values[i])


def _eval_values(at: Any) -> dict[str, float]:
    scores = {"loss": at.eval.loss, **at.eval.metrics}
    return {"epoch": at.epoch, **{f"eval/{name}": it for name, it in scores.items()}}


class Curves:
    """The tags are `train/NAME`, `eval/NAME` and `epoch`."""

    def __init__(self) -> None:
        self.series = defaultdict[str, Series](Series)

    def add(self, step: int, time: float, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            series = self.series[tag]
            if series.steps and series.steps[-1] >= step:
                series.cut(step)
            series.steps.append(step)
            series.times.append(time)
            series.values.append(value)

    def steps(self, tag: str) -> "array[int]":
        return self.series.get(tag, Series()).steps

    def read_new(self, link: Connection, job_id: str) -> "Curves":
        """Adds what the coordinator has beyond these."""
        while True:
            trained, evaluated = (sum(self.steps(it)[-1:]) for it in ("train/loss", "eval/loss"))
            page = link.call(
                "JobService.GetCurves",
                id=job_id,
                after_step=trained,
                evaluated_after_step=evaluated,
            )
            curve = page.curve
            if not curve.steps and not page.evaluations:
                return self
            columns = {"loss": curve.loss, "learning_rate": curve.learning_rate}
            columns |= {name: it.values for name, it in curve.metrics.items()}
            for name, values in columns.items():
                for step, time, value in zip(curve.steps, curve.times, values, strict=False):
                    self.add(step, time, {f"train/{name}": value})
            for point in page.evaluations:
                self.add(point.steps, point.time, _eval_values(point))

    def rows(self) -> list[Row]:
        """One for each step, with the columns of `lockstep curves` that have a value."""
        return self._rows(sorted({*self.steps("train/loss"), *self.steps("eval/loss")}))

    def evaluations(self) -> list[Row]:
        return self._rows(self.steps("eval/loss"))

    def _rows(self, steps: Iterable[int]) -> list[Row]:
        # An evaluation comes last, and so gives its row the time.
        tags = sorted(self.series, key=lambda it: (it[:5] == "eval/", it[-5:] != "/loss", it))
        columns = [(it.removeprefix("train/").replace("/", "_"), self.series[it]) for it in tags]
        rows = []
        for step in steps:
            row: Row = {"step": step}
            for name, series in columns:
                i = bisect.bisect_left(series.steps, step)
                if i < len(series.steps) and series.steps[i] == step:
                    row |= {"time": series.times[i], name: _shortest(series.values[i])}
            if "epoch" in row:
                row["epoch"] = int(row["epoch"])
            rows.append(row)
        return rows


def row_of_event(event: Any) -> Row:
    """The row that the curves will have for a JobEvent's evaluation."""
    at, curves = event.evaluated, Curves()
    trained = {"loss": at.train_loss, "learning_rate": at.learning_rate, **at.train_metrics}
    curves.add(at.steps, event.time, {f"train/{name}": it for name, it in trained.items()})
    curves.add(at.steps, event.time, _eval_values(at))
    return curves.evaluations()[0]

"""Draws a run's curves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lockstep._api import Error
from lockstep._curves import Curves, Series
from lockstep._extras import require_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 500
_COLUMNS = 3


def _thinned(series: Series) -> tuple[list[int], list[float]]:
    """Each point is the mean of its steps."""
    width = -(-len(series.steps) // _MOST_POINTS) or 1
    parts = [slice(i, i + width) for i in range(0, len(series.steps), width)]
    means = [sum(series.values[it]) / len(series.values[it]) for it in parts]
    return [series.steps[it][-1] for it in parts], means


def plot(curves: Curves, names: Sequence[str], title: str) -> Figure:
    require_extra("plot", "matplotlib")
    from matplotlib import pyplot

    known = sorted({tag.partition("/")[2] for tag in curves.series if "/" in tag})
    if not known:
        raise Error("FAILED_PRECONDITION", "the run has no curves yet")
    if unknown := [it for it in names if it not in known]:
        cause = f"the run has no curve {unknown[0]!r}; it has {', '.join(known)}"
        raise Error("INVALID_ARGUMENT", cause)
    names = names or ["loss", *(it for it in known if it not in ("loss", "learning_rate"))]
    rows, columns = -(-len(names) // _COLUMNS), min(len(names), _COLUMNS)
    figure = pyplot.figure(figsize=(4.2 * columns, 3.2 * rows), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, place, title=name, xlabel="step")
        if trained := curves.series.get(f"train/{name}"):
            axes.plot(*_thinned(trained), "C0", alpha=0.6, linewidth=1, label="train")
        if evaluated := curves.series.get(f"eval/{name}"):
            axes.plot(evaluated.steps, evaluated.values, "C1.-", label="eval")
        axes.grid(alpha=0.3)
        axes.legend()
    if "inline" in pyplot.get_backend():
        # A notebook shows a cell's result, and then each open figure. This one is to be shown once.
        vars(figure)["_repr_mimebundle_"] = lambda **_: pyplot.close(figure)
    return figure

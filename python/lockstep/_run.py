"""A run's folder, and what can be done with it."""

from __future__ import annotations

import functools
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lockstep._api import Error
from lockstep._command import PathLike, as_json, local_path, run
from lockstep._curves import Curves, Row
from lockstep._event_files import read_event_files
from lockstep._frames import write_frame
from lockstep._job import Evaluation
from lockstep._plot import plot
from lockstep._trackers.launch import Tracker, send

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def read_summary(folder: Path) -> dict[str, Any]:
    try:
        summary: dict[str, Any] = json.loads((folder / "summary.json").read_bytes())
        if summary.keys() >= {"job", "state", "eval", "weights_sha256"}:
            return summary
    except (FileNotFoundError, NotADirectoryError, ValueError, AttributeError):
        pass
    raise Error("INVALID_ARGUMENT", f"{folder} is not a run's folder")


def read_manifest(checkpoint: Path) -> Any:
    with checkpoint.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = file.read(size) if size <= checkpoint.stat().st_size else b""
    try:
        return json.loads(json.loads(header)["__metadata__"]["lockstep.manifest"])
    except (ValueError, LookupError, TypeError, RecursionError):
        raise Error("DATA_LOSS", f"{checkpoint}: has a manifest that cannot be read") from None


def as_paths(data: Any) -> list[Path] | None:
    given = data if isinstance(data, list | tuple) else [data]
    are_paths = given and all(isinstance(it, str | os.PathLike) for it in given)
    return [local_path(it, "data").expanduser().absolute() for it in given] if are_paths else None


class Run:
    """The run in a folder that `fit`, `train` or `fetch` has written."""

    def __init__(self, out: PathLike) -> None:
        self.out = local_path(out, "out").absolute()
        """The run's folder."""
        self.summary = read_summary(self.out)
        """As in its summary.json."""

    def __repr__(self) -> str:
        scores = "".join(f", {name}={it:.4g}" for name, it in self.eval.metrics.items())
        return (
            f"{type(self).__name__}({str(self.out)!r}, state={self.summary['state']}, "
            f"steps={self.summary['steps']}, loss={self.eval.loss:.4g}{scores})"
        )

    @property
    def id(self) -> str:
        """The job's number."""
        return str(self.summary["job"])

    @property
    def _uses_best(self) -> bool:
        is_cut_short = self.summary.get("stopped_early") or self.summary["state"] == "CANCELLED"
        has_best = self.summary.get("best_checkpoint") and (self.out / "best.safetensors").exists()
        return bool(is_cut_short and has_best)

    @property
    def weights(self) -> Path:
        """The last weights, or the best of a run that was stopped before its end."""
        if self._uses_best:
            return self.out / "best.safetensors"
        if not self.summary["weights_sha256"]:
            cause = f"job {self.id} is {self.summary['state']}, and has no weights"
            raise Error("FAILED_PRECONDITION", cause)
        return self.out / "model.safetensors"

    @functools.cached_property
    def eval(self) -> Evaluation:
        """The evaluation of the weights that `weights` names."""
        if not self._uses_best:
            metrics = dict(self.summary["eval"])
            return Evaluation(metrics.pop("samples"), metrics.pop("loss"), metrics)
        best = self.out / f"checkpoints/step-{self.summary['best_checkpoint']:08}.safetensors"
        scores = read_manifest(best)["progress"]["eval"]
        metrics = {name: float(value) for name, value in scores.get("metrics", {}).items()}
        return Evaluation(int(scores["samples"]), float(scores.get("loss", 0)), metrics)

    @property
    def classes(self) -> list[str]:
        """The classes' names. The list is empty if they are only numbers."""
        file = self.out / "inputs.json"
        return list(json.loads(file.read_bytes()).get("classes", [])) if file.exists() else []

    @functools.cached_property
    def _curves(self) -> Curves:
        return read_event_files(self.out)[0]

    @functools.cached_property
    def history(self) -> list[Row]:
        """For each evaluation, the columns of `lockstep curves` that have a value."""
        return self._curves.evaluations()

    @property
    def curves(self) -> list[Row]:
        """For each step, the columns of `lockstep curves` that have a value."""
        return self._curves.rows()

    def plot(self, *metrics: str) -> Figure:
        """Draws those curves with matplotlib: by default the loss and every metric."""
        return plot(self._curves, metrics, self.summary["name"])

    def predict(
        self, data: Any = None, *, texts: Sequence[str] | None = None, out: PathLike | None = None
    ) -> Any:
        """Gives a dict for each sample, with the keys of `lockstep predict --json`.

        `data` is a file, a folder, a list of those, or a DataFrame. `texts` are for a model of
        text. `out` is the folder for a segmentation's masks.
        """
        if (data is None) == (texts is None):
            raise Error("INVALID_ARGUMENT", "predict: needs either data or texts")
        flags = [] if out is None else ["--out", str(local_path(out, "out").absolute())]
        with tempfile.TemporaryDirectory() as scratch:
            if texts is not None:
                texts = [texts] if isinstance(texts, str) else list(texts)
                file = Path(scratch, "texts.jsonl")
                file.write_text("".join(as_json({"text": it}) + "\n" for it in texts), "utf-8")
                found = self._use("predict", file, *flags)
                return [it | {"file": texts[int(it["file"].split(":")[-1]) - 1]} for it in found]
            if paths := as_paths(data):
                return self._use("predict", *paths, *flags)
            if not hasattr(data, "to_csv"):
                cause = f"data: must be paths or a DataFrame, but is {type(data).__name__}"
                raise Error("INVALID_ARGUMENT", cause)
            write_frame(data, file := Path(scratch, "DataFrame.parquet"))
            found = self._use("predict", file, *flags)
        if len(found) != len(data):
            cause = f"data: {len(data) - len(found)} of its {len(data)} rows are empty; drop them"
            raise Error("INVALID_ARGUMENT", cause)
        return [{key: value for key, value in it.items() if key != "file"} for it in found]

    def generate(
        self,
        prompt: str,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> str:
        """Returns what a language model writes after the prompt, as `lockstep generate` does."""
        given = {
            "prompt": prompt,
            "max-tokens": max_tokens,
            "temperature": temperature,
            "seed": seed,
        }
        flags = [f"--{name}={it}" for name, it in given.items() if it is not None]
        return str(self._use("generate", *flags)["text"])

    def track(self, tracker: Tracker, *, project: str | None = None, follow: bool = False) -> str:
        """Sends the run to "mlflow" or "clearml", and returns its id there.

        With `follow` it keeps sending until the run ends.
        """
        return send(tracker, str(self.out), {}, project, follow)

    def _use(self, command: str, *arguments: PathLike) -> Any:
        best = ["--best"] * (self.weights.name == "best.safetensors")
        return run(command, self.out, *best, *arguments)

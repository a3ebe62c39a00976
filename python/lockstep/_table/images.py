"""Copies images out of Parquet files, into the format that data/image/packed.h describes."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._text.errors import BadInput
from .columns import listed, quoted
from .image_columns import ImageFile, Labels


@dataclass
class Settings:
    task: str
    image: str
    targets: list[str]
    # For each split, its files' names under the job's path.
    names: dict[str, list[str]]
    # Whether those for evaluation are of data.eval_path. They must then have labels.
    own_eval_path: bool
    notes: list[str]


class Extractor:
    def __init__(
        self, settings: Settings, files: dict[str, list[str]], progress: Callable[[float], None]
    ) -> None:
        self._settings, self._files, self._progress = settings, files, progress
        self._notes = list(settings.notes)
        self._image = ""
        self._targets: list[str] = []
        self._bytes = sum(Path(it).stat().st_size for own in files.values() for it in own)
        self._bytes_done = 0.0
        self._reported_at = time.monotonic()

    def write(self, folder: Path) -> None:
        first = ImageFile(self._files["train"][0])
        if (image := first.choose_images(self._settings.image)) is None:
            (folder / "no-pictures.txt").write_text(listed(list(first.types)))
            return
        if self._settings.task == "segmentation":
            raise first.fault("segmentation does not read Parquet; it needs images/ beside masks/")
        if self._settings.own_eval_path and "eval" not in self._files:
            raise first.fault("holds images, so data.eval_path must be Parquet too")
        self._image, self._targets = image, first.choose_targets(self._settings.targets)
        manifest = {
            "format_version": 1,
            "targets": self._targets,
            "classes": self._labels(first).classes(),
            "own_eval_path": self._settings.own_eval_path,
            "train": self._write_split("train", folder),
        }
        if "eval" in self._files:
            if self._settings.own_eval_path or any(map(self._has_labels, self._files["eval"])):
                manifest["eval"] = self._write_split("eval", folder)
            else:
                name = self._settings.names["eval"][0]
                self._notes.append(f"left out the split of {name}, since it has no labels")
        (folder / "pictures.json").write_text(json.dumps(manifest | {"notes": self._notes}))

    def _labels(self, file: ImageFile) -> Labels:
        return Labels(file, self._targets, self._settings.task)

    def _advance(self, size: float) -> None:
        self._bytes_done += size
        if time.monotonic() > self._reported_at + 0.1:
            self._reported_at = time.monotonic()
            self._progress(self._bytes_done / self._bytes)

    def _has_labels(self, path: str) -> bool:
        """A test set whose labels are kept secret has -1, or nothing, in their place."""
        file = ImageFile(path)
        if not file.types.keys() >= set(self._targets):
            return False
        labels = self._labels(file)
        for row, cells in enumerate(file.rows(self._targets), 1):
            self._advance(0)
            if any(it not in (-1, [-1], []) for it in cells) and labels.of(row, cells):
                return True
        return False

    def _bytes_of(self, file: ImageFile, row: int, cell: Any) -> bytes | None:
        if not isinstance(cell, dict):
            return cell or None
        if cell["bytes"] is None and cell.get("path"):
            raise file.fault(
                f"row {row}: the column {quoted(self._image)} has only the name of a file, and "
                "not its bytes; embed the images, as `push_to_hub` of `datasets` does"
            )
        return cell["bytes"] or None

    def _write_split(self, split: str, folder: Path) -> list[str]:
        names = self._settings.names[split]
        kept, left_out, first_left_out = 0, 0, ""
        with (
            open(folder / f"{split}.bin", "wb") as images,
            open(folder / f"{split}.index", "wb") as index,
        ):
            for number, path in enumerate(self._files[split]):
                file = ImageFile(path)
                file.check_holds_bytes(self._image)
                labels = self._labels(file)
                row_bytes = Path(path).stat().st_size / max(1, file.row_count())
                for row, cells in enumerate(file.rows([self._image, *self._targets]), 1):
                    self._advance(row_bytes)
                    image, label = self._bytes_of(file, row, cells[0]), labels.of(row, cells[1:])
                    if image is None or label is None:
                        left_out += 1
                        where = names[number] or (
                            "data.path" if split == "train" else "data.eval_path"
                        )
                        first_left_out = first_left_out or f"row {row} of {where}"
                        continue
                    kept += 1
                    images.write(image)
                    index.write(f"{number} {row} {len(image)} {label}\0".encode(errors="replace"))
        if not kept:
            cause = f"no row has both an image and a value for {listed(self._targets)}"
            raise BadInput(f"{self._files[split][0]}: {cause}")
        if left_out:
            self._notes.append(
                f"left out {left_out:,} of {kept + left_out:,} rows, which lack a label or an "
                f"image; the first is {first_left_out}"
            )
        return names

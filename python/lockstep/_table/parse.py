"""Writes a job's table in the format that data/table/table_set.h describes."""

import functools
import json
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from .._text.errors import BadInput
from .._text.records import heading, is_number
from .._text.samples import CELL_SEPARATOR, number_classes
from .columns import (
    MARKERS,
    Columns,
    Notation,
    listed,
    mapped,
    marker_classes,
    plain,
    quoted,
    without_gaps,
)
from .sheet import Sheet, read

_USUAL_TARGETS = ("target", "label", "labels", "class", "y")
_MAX_CLASSES = 10_000
_KEYS_OF_KINDS = {"category": "categorical", "number": "numeric"}


@dataclass
class Settings:
    task: str
    targets: list[str]
    ignore: list[str]
    categorical: list[str]
    numeric: list[str]
    decimal: str
    day_first: bool | None
    labelled: bool
    # The fields of a trained model's Layout.
    model: dict[str, Any] | None
    # The features of the weights that the job starts from, with their kinds, if those are known.
    start: list[tuple[str, str]]
    # The targets and then the features of that model, those weights or the run that is resumed,
    # each with its name, decimal, day_first and categories.
    known: list[dict[str, Any]] = field(default_factory=list)
    # The classes of the run that is resumed, if one is. Its files must read as they did.
    resumed: list[str] | None = None


@dataclass
class Layout:
    """What the training file settles for every other."""

    # Each feature's name and kind.
    kinds: list[tuple[str, str]]
    targets: list[str]
    classes: list[str]
    width: int


def _write(values: Any, file: BinaryIO) -> None:
    values = pc.fill_null(values.cast(pa.float64()), math.nan)
    for chunk in getattr(values, "chunks", [values]):
        if len(chunk):
            file.write(chunk.buffers()[1].slice(8 * chunk.offset, 8 * len(chunk)))


class Parser:
    def __init__(self, settings: Settings, progress: Callable[[float], None]) -> None:
        self._settings, self._progress = settings, progress
        self._layout = Layout(**settings.model) if settings.model else None
        # Both are by heading.
        self._notations = {
            heading(it["name"]): Notation(it["decimal"], it["day_first"]) for it in settings.known
        }
        self._categories: dict[str, list[str]] = {
            heading(it["name"]): it["categories"]
            for it in settings.known
            if settings.model or settings.start
        }
        self._notes: list[str] = []
        self._reported_at = time.monotonic()

    def write(self, files: dict[str, str], folder: Path) -> None:
        manifest: dict[str, Any] = {"format_version": 1, "unlabelled": not self._settings.labelled}
        for split in sorted(files, reverse=True):
            sheet = self._read(files[split])
            columns = Columns(sheet, Notation(self._settings.decimal, self._settings.day_first))
            layout = self._layout = self._layout or self._choose(sheet, columns)
            with open(folder / f"{split}.bin", "wb") as file:
                manifest[split] = self._write_split(sheet, columns, layout, file)
            if split == "train":
                manifest["notations"] = self._keep_notations(sheet, columns, layout)
            manifest |= {key: getattr(layout, key) for key in ("targets", "classes", "width")}
        (folder / "table.json").write_text(json.dumps(manifest | {"notes": self._notes}))

    def _keep_notations(self, sheet: Sheet, columns: Columns, layout: Layout) -> dict[str, Any]:
        if self._settings.resumed is None:
            for name, own in self._own_names(sheet, layout).items():
                if found := columns.found.get(heading(own)):
                    self._notations[heading(name)] = found
        names = [name for name, _ in layout.kinds] + layout.targets
        return {it: asdict(self._notations.get(heading(it), Notation())) for it in names}

    def _report(self, share: float) -> None:
        if time.monotonic() > self._reported_at + 0.1:
            self._reported_at = time.monotonic()
            self._progress(share)

    def _read(self, path: str) -> Sheet:
        settings = self._settings
        names = [*settings.targets, *settings.ignore, *settings.categorical, *settings.numeric]
        if self._layout:
            names = self._layout.targets + [name for name, _ in self._layout.kinds]
        known = {heading(it) for it in names or _USUAL_TARGETS if not it.isdecimal()}
        size = max(1, Path(path).stat().st_size)
        return read(path, known, lambda done: self._report(0.7 * done / size))

    def _find(self, sheet: Sheet, key: str, name: str) -> str:
        names = list(sheet.columns)
        if (found := sheet.find(name)) is not None:
            return found
        if name.isdecimal() and int(name) < len(names):
            return names[int(name)]
        cause = f"has no column {quoted(name)} for data.{key}; its columns are {listed(names)}"
        raise BadInput(f"{sheet.file.path}: {cause}")

    def _choose(self, sheet: Sheet, columns: Columns) -> Layout:
        settings, path = self._settings, sheet.file.path
        targets = [self._find(sheet, "target", it) for it in settings.targets]
        targets = targets or [it for it in map(sheet.find, _USUAL_TARGETS) if it][:1]
        if not targets:
            choices = listed(list(sheet.columns))
            raise BadInput(f"{path}: needs data.target to name the column to learn, of {choices}")
        roles: dict[str, str] = {}
        for key, given in (
            ("target", targets),
            ("ignore", settings.ignore),
            ("categorical", settings.categorical),
            ("numeric", settings.numeric),
        ):
            for name in (self._find(sheet, key, it) for it in given):
                if name in roles:
                    cause = f"is listed under data.{roles[name]}, and again under data.{key}"
                    raise BadInput(f"{path}: the column {quoted(name)} {cause}")
                roles[name] = key
        if settings.start:
            return Layout(self._inherit(sheet, roles), targets, [], len(sheet.columns))
        kinds = []
        left_out: dict[str, list[str]] = {}
        for name in sheet.columns:
            if name in roles:
                if kind := {"categorical": "category", "numeric": "number"}.get(roles[name], ""):
                    kinds.append((name, kind))
            elif why := columns.why_no_feature(name, kind := columns.kind_of(name)):
                left_out.setdefault(why, []).append(name)
            else:
                kinds.append((name, kind))
        for why, names in left_out.items():
            advice = "; data.numeric or data.categorical keeps it" * (why != "it is empty")
            self._notes.append(f"left out the column {listed(names)}, since {why}{advice}")
        if not kinds:
            raise BadInput("; ".join([f"{path}: has no column to learn from", *self._notes]))
        # So that the order of the file's columns does not matter.
        kinds.sort(key=lambda it: (len(it[0]) * it[0].isdecimal(), heading(it[0])))
        return Layout(kinds, targets, [], len(sheet.columns))

    def _inherit(self, sheet: Sheet, roles: dict[str, str]) -> list[tuple[str, str]]:
        """The starting weights take the columns that they were trained on, in their order."""
        others = {heading(name): name for name in sheet.columns}
        for name, kind in self._settings.start:
            own = others.pop(heading(name), None)
            why = f"model.weights was trained on the column {quoted(name)}, as a {kind}"
            if own is None:
                has = listed(list(sheet.columns))
                raise BadInput(f"{sheet.file.path}: {why}, but the columns are {has}")
            if own in roles and roles[own] != _KEYS_OF_KINDS.get(kind):
                raise BadInput(f"{sheet.file.path}: {why}, but data.{roles[own]} lists it")
        if new := [it for it in others.values() if roles.get(it) not in ("target", "ignore")]:
            self._notes.append(
                f"left out the column {listed(new)}, since model.weights was trained without it"
            )
        return self._settings.start

    def _own_names(self, sheet: Sheet, layout: Layout) -> dict[str, str]:
        """The sheet's name for each column that it must have."""
        labelled = self._settings.labelled
        wanted = [name for name, _ in layout.kinds] + layout.targets * labelled
        everything = [name for name, _ in layout.kinds] + layout.targets
        if not sheet.has_headings and all(map(str.isdecimal, everything)):
            places = [str(index) for index in range(layout.width)]
            if len(sheet.columns) < layout.width and not labelled:
                places = [it for it in places if it not in layout.targets]
            if len(places) != len(sheet.columns):
                cause = f"has {len(sheet.columns)} columns, and the training table {layout.width}"
                raise BadInput(f"{sheet.file.path}: {cause}")
            return dict(zip(places, sheet.columns, strict=True))
        by_heading = {heading(name): name for name in sheet.columns}
        if lacking := [name for name in wanted if heading(name) not in by_heading]:
            raise BadInput(
                f"{sheet.file.path}: lacks the column {listed(lacking)}; "
                f"its columns are {listed(list(sheet.columns))}"
            )
        return {name: by_heading[heading(name)] for name in wanted}

    def _marker_classes(self, sheet: Sheet, target: str, layout: Layout) -> list[str]:
        markers = marker_classes(
            sheet.columns[target], layout.classes or self._settings.resumed or []
        )
        if markers and not layout.classes:
            self._notes.append(
                f"in the column {quoted(target)}, {listed(markers)} counts as a class; "
                "if it marks a missing label, leave those cells empty"
            )
        return markers

    def _drop_unlabelled(self, sheet: Sheet, targets: list[str], layout: Layout) -> None:
        task = self._settings.task
        if task == "multi_label" and len(targets) == 1:
            return
        kept = self._marker_classes(sheet, targets[0], layout) if task == "classification" else []
        cells = (without_gaps(sheet.columns[it], kept) for it in targets)
        whole = functools.reduce(pc.and_, map(pc.is_valid, cells))
        if (first := pc.index(whole, False).as_py()) < 0:
            return
        count = len(whole) - pc.sum(whole).as_py()
        if count == len(whole):
            raise BadInput(f"{sheet.file.path}: no row has a value for {listed(targets)}")
        where = sheet.fault(first, "is the first")
        self._notes.append(
            f"left out {count:,} of {len(whole):,} rows, which have no target; {where}"
        )
        sheet.keep(whole)

    def _write_split(
        self, sheet: Sheet, columns: Columns, layout: Layout, file: BinaryIO
    ) -> dict[str, Any]:
        own = self._own_names(sheet, layout)
        targets = [own[name] for name in layout.targets if self._settings.labelled]
        if targets:
            self._drop_unlabelled(sheet, targets, layout)
        # Without headings, a column's name is its place, which may have moved.
        moved = {heading(name): heading(it) for name, it in own.items()}
        columns.earlier = {moved.get(name, name): it for name, it in self._notations.items()}
        _write(sheet.lines, file)
        split: dict[str, Any] = {"rows": len(sheet.lines), "features": []}
        is_settled = self._settings.model or self._settings.start
        advice = "; mend that, or list it under data.categorical or data.ignore"
        for index, (name, kind) in enumerate(layout.kinds):
            self._report(0.7 + 0.3 * index / len(layout.kinds))
            feature: dict[str, Any] = {"name": name, "kind": kind}
            if kind == "category":
                known = self._categories.get(heading(name))
                feature["categories"], values = columns.categories(own[name], known)
                self._categories.setdefault(heading(name), feature["categories"])
            else:
                convert = columns.times if kind == "date" else columns.numbers
                values = convert(own[name], "" if is_settled else advice)
            _write(values, file)
            split["features"].append(feature)
        if self._settings.task == "regression":
            for name in targets:
                _write(columns.numbers(name), file)
        elif self._settings.task == "multi_label" and targets:
            cells = [pc.fill_null(without_gaps(sheet.columns[it], MARKERS), "") for it in targets]
            joined = pc.binary_join_element_wise(*cells, CELL_SEPARATOR)
            distinct = pc.unique(joined)
            split["labels"] = distinct.to_pylist()
            _write(pc.index_in(joined, distinct), file)
        elif targets:
            _write(self._classes(sheet, targets[0], layout), file)
        return split

    def _classes(self, sheet: Sheet, target: str, layout: Layout) -> Any:
        distinct = pc.unique(sheet.columns[target])
        where = f"{sheet.file.path}: the column {quoted(target)}"
        if len(distinct) > _MAX_CLASSES:
            raise BadInput(f"{where} has over {_MAX_CLASSES:,} classes; is it for regression?")
        cells = list(map(plain, distinct.to_pylist()))
        if not layout.classes and all(is_number(it.replace(",", ".")) for it in cells):
            has_fractions = not all(it.lstrip("+-").isdecimal() for it in cells)
            if (has_fractions and len(cells) > 10) or 2 * len(cells) > max(40, len(sheet.lines)):
                raise BadInput(f"{where} holds quantities, and not classes; set `task: regression`")
        # Of spellings that differ in letter case, the first in order names the class.
        spellings = {it.casefold(): it for it in sorted(cells, reverse=True)}
        labels = list(spellings.values())
        try:
            layout.classes, numbers = number_classes(labels, layout.classes, bool(layout.classes))
        except BadInput as error:
            raise BadInput(f"{where}: {error}") from None
        if len(layout.classes) < 2:
            raise BadInput(f"{where} has only one class")
        by_spelling = dict(zip(spellings, numbers, strict=True))
        return mapped(sheet.columns[target], distinct, [by_spelling[it.casefold()] for it in cells])

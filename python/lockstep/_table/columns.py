"""Decides what each column holds, and turns its text into numbers."""

import contextlib
import functools
import json
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .._text.errors import BadInput
from .._text.records import heading, is_number
from . import dates
from .numbers import Readings
from .sheet import Sheet

# What pandas, R, SQL and spreadsheets write in place of a value. A class may be called as the
# second.
_GAPS = ("", "nan", "nat", "n/a", "<na>", "null", "\\n", "#n/a", "#value!", "#ref!", "#div/0!")
MARKERS = ("na", "none", "-", "--", "?", ".", "\u2013", "\u2014")
_FLAGS = {"false": "0", "true": "1"}
_BOOLEANS = (*_FLAGS, "f", "t", "no", "yes", "n", "y")
_INDEX = re.compile(r"(|index|column 0|unnamed: \d+|__index_level_\d+__)", re.IGNORECASE)
_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*)|.*[a-z](Id|ID)")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})\.0*")
_LARGEST = 1e30


def quoted(text: str) -> str:
    return json.dumps(text[:60], ensure_ascii=False)


def listed(names: list[str]) -> str:
    more = f", and {len(names) - 12:,} more" if len(names) > 12 else ""
    return ", ".join(map(quoted, names[:12])) + more


def without_gaps(cells: Any, classes: Collection[str] = ()) -> Any:
    """Gaps become nulls, except for those of MARKERS that are `classes`."""
    gaps = pa.array([*_GAPS, *(it for it in MARKERS if it not in classes)])
    is_gap = pc.is_in(pc.ascii_lower(cells), gaps)
    return pc.if_else(is_gap, None, cells) if pc.any(is_gap).as_py() else cells


def marker_classes(labels: Any, known: list[str]) -> list[str]:
    """Which of MARKERS are classes among these labels. The `known` classes settle it, if any."""
    distinct = pc.unique(pc.ascii_lower(pc.unique(labels)))
    markers = sorted(distinct.filter(pc.is_in(distinct, pa.array(MARKERS))).to_pylist())
    if known or not markers:
        return [it for it in markers if it in map(str.lower, known)]
    others = without_gaps(distinct).drop_null().to_pylist()
    are_values = all(it in _BOOLEANS or is_number(it.replace(",", ".")) for it in others)
    # Beside a single label, a dash is the other class.
    return [] if are_values and len(others) > 1 else markers


def _values(cells: Any) -> Any:
    """Gaps become nulls, and a column of true and false one of 1 and 0."""
    cells = without_gaps(cells)
    if [it.lower() for it in cells.drop_null()[:1].to_pylist()] not in (["true"], ["false"]):
        return cells
    flags = pc.index_in(pc.ascii_lower(cells), pa.array(list(_FLAGS)))
    return flags.cast(pa.string()) if flags.null_count == cells.null_count else cells


def plain(cell: str) -> str:
    """pandas writes 1.0 for 1 in a column that has a gap."""
    cell = unicodedata.normalize("NFKC", cell)
    return cell.partition(".")[0] if _PLAIN_NUMBER.fullmatch(cell) else cell


def _folded(cell: str) -> str:
    words = " ".join(plain(cell).casefold().replace("\0", " ").split())
    return words.removesuffix(".") or "."


def mapped(cells: Any, distinct: Any, numbers: list[Any]) -> Any:
    return pa.array(numbers, pa.float64()).take(pc.index_in(cells, distinct))


@dataclass(frozen=True)
class Notation:
    """How numbers and dates are written, as far as that is known."""

    decimal: str = ""
    day_first: bool | None = None


class Columns:
    """The job's notation, and then the earlier files', count only where the file leaves a doubt."""

    def __init__(self, sheet: Sheet, of_job: Notation) -> None:
        self._sheet, self._of_job = sheet, of_job
        # By heading: each column's notation in the earlier files, and in this one once it is read.
        self.earlier: dict[str, Notation] = {}
        self.found: dict[str, Notation] = {}

    def _earlier(self, name: str) -> Notation:
        return self.earlier.get(heading(name), Notation())

    def _cells(self, name: str) -> Any:
        return _values(self._sheet.columns[name])

    def _sample(self, name: str) -> Any:
        """Some of its cells, from all over the file."""
        cells = self._sheet.columns[name]
        step = max(1, len(cells) // 5000)
        some = _values(cells.take(pa.array(range(0, len(cells), step)))).drop_null()
        return some if len(some) >= 100 else self._cells(name).drop_null()[:5000]

    def kind_of(self, name: str) -> str:
        """It is "" for a column that has no values."""
        sample = self._sample(name)
        if len(sample) == 0:
            return ""
        if Readings(sample).share > 0.5:
            # Postcodes and the like, unless they only pad a count.
            is_code = pc.any(pc.match_substring_regex(sample, r"^0\d{3,}$")).as_py()
            return "category" if is_code else "number"
        distinct = pc.unique(sample)[:200].to_pylist()
        return (
            "date" if 2 * sum(map(dates.looks_like_one, distinct)) > len(distinct) else "category"
        )

    def why_no_feature(self, name: str, kind: str) -> str:
        """It is "" unless the column is one that a model should not learn from."""
        if not kind:
            return "it is empty"
        if kind == "date":
            return ""
        cells = self._sheet.columns[name]
        is_named = _INDEX.fullmatch(name) or _IDENTIFIER.fullmatch(name)
        if kind == "number" and not is_named:
            start = [plain(it) for it in cells[:20].to_pylist()]
            counts = start in ([str(i + first) for i in range(20)] for first in (0, 1))
            last = plain(cells[-1].as_py())
            return "it counts the rows" * (counts and last == str(int(start[0]) + len(cells) - 1))
        given = self._cells(name).drop_null()
        if 2 * len(pc.unique(given)) <= len(given) or (len(given) < 20 and not is_named):
            return ""
        is_decimal = kind == "number" and pc.any(pc.match_substring_regex(given, r"[.,]0*[1-9]"))
        if is_decimal and is_decimal.as_py():
            return ""
        return "it looks like an identifier" + ", or free text" * (not is_named)

    def _refuse_others(self, name: str, cells: Any, values: Any, kind: str, advice: str) -> None:
        unread = pc.and_(pc.is_valid(cells), pc.is_null(values))
        if (row := pc.index(unread, True).as_py()) >= 0:
            # True and false would be numbers but for the other word.
            is_flag = pc.is_in(pc.ascii_lower(cells), pa.array(list(_FLAGS)))
            row = max(row, pc.index(pc.and_not(unread, is_flag), True).as_py())
            cause = f"the column {quoted(name)} holds {kind}, but has {quoted(cells[row].as_py())}"
            raise self._sheet.fault(row, cause + advice)

    @functools.cached_property
    def _usual_mark(self) -> tuple[str, bool]:
        """The one mark that the columns show, or ""; and whether it is new to any of them."""
        readings = ((name, Readings(self._sample(name))) for name in self._sheet.columns)
        shown = {name: it.mark for name, it in readings if it.share > 0.5 and it.mark}
        if len(marks := set(shown.values())) != 1:
            return "", False
        return marks.pop(), any(
            heading(name) not in self._sheet.typed and self._earlier(name).decimal != mark
            for name, mark in shown.items()
        )

    def _likely_mark(self, name: str) -> str:
        """For a column that does not show its own."""
        if self._of_job.decimal:
            return self._of_job.decimal
        usual, is_new = self._usual_mark
        return usual if is_new else self._earlier(name).decimal or usual

    def numbers(self, name: str, advice: str = "") -> Any:
        cells = self._cells(name)
        readings = Readings(cells)
        is_text = heading(name) not in self._sheet.typed
        mark = readings.mark
        if (row := readings.first_in_doubt) >= 0:
            cell = cells[row].as_py()
            # Programs write these formats, with a point unless this text was known to have commas.
            may_group = self._sheet.file.kind not in ("parquet", "json", "jsonl") or (
                is_text and self._earlier(name).decimal == "comma"
            )
            if "," in cell or may_group:
                mark = self._likely_mark(name)
            mark = mark or "point" * ("," not in cell)
            if not mark:
                raise self._sheet.fault(
                    row,
                    f"in the column {quoted(name)}, the comma of {quoted(cell)} may be a decimal "
                    "mark or may group thousands; set data.decimal to comma or to point",
                )
        values = readings.choose(mark)
        values = pc.if_else(pc.less_equal(pc.abs(values), _LARGEST), values, None)
        self._refuse_others(name, cells, values, "numbers", advice)
        if is_text:
            self.found[heading(name)] = Notation(decimal=mark or self._likely_mark(name))
        # -0 becomes 0.
        return pc.add(values, 0.0)

    def times(self, name: str, advice: str = "") -> Any:
        cells = self._cells(name)
        # Arrow reads ISO 8601 far sooner, if all of the column has a zone or none of it.
        for zone in (None, "UTC"):
            with contextlib.suppress(pa.ArrowInvalid):
                times = pc.floor_temporal(
                    cells.cast(pa.timestamp("us", zone)).cast(pa.timestamp("us")),
                    unit="millisecond",
                )
                return times.cast(pa.timestamp("ms")).cast(pa.int64()).cast(pa.float64())
        distinct = pc.unique(cells).drop_null()
        texts = distinct.to_pylist()
        shown, doubtful = dates.order_in(texts)
        orders = (shown, self._of_job.day_first, self._earlier(name).day_first)
        day_first = next((it for it in orders if it is not None), None)
        self.found[heading(name)] = Notation(day_first=day_first)
        if day_first is None and doubtful:
            raise self._sheet.fault(
                pc.index(cells, doubtful).as_py(),
                f"in the column {quoted(name)}, {quoted(doubtful)} may have its day or its month "
                "first; set data.day_first to true or to false",
            )
        values = mapped(cells, distinct, [dates.milliseconds(it, bool(day_first)) for it in texts])
        self._refuse_others(name, cells, values, "dates", advice)
        return values

    def categories(self, name: str, known: list[str] | None) -> tuple[list[str], Any]:
        """Their names, without letter case or a full stop, and each row's number among those.

        The `known` ones of the training file settle whether true and false are named 1 and 0.
        """
        cells = self._cells(name) if known is None else without_gaps(self._sheet.columns[name])
        distinct = pc.unique(cells).drop_null()
        folded = [_folded(it) for it in distinct.to_pylist()]
        if known is not None and set(known) <= {"", *_FLAGS.values()}:
            folded = [_FLAGS.get(it, it) for it in folded]
        if max(map(len, folded), default=0) > 1000:
            raise BadInput(
                f"{self._sheet.file.path}: the column {quoted(name)} has a category of over 1,000 "
                "characters; list it under data.ignore"
            )
        numbers = {it: number for number, it in enumerate(sorted(set(folded)))}
        return list(numbers), mapped(cells, distinct, [numbers[it] for it in folded])

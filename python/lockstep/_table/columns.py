"""Decides what each column holds, and turns its text into numbers."""

import contextlib
import json
import re
import unicodedata
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .._text.errors import BadInput
from . import dates
from .numbers import Readings
from .sheet import Sheet

# What pandas, R, SQL and spreadsheets write in place of a value. A class may be called as the
# second.
_GAPS = ("", "nan", "nat", "n/a", "<na>", "null", "\\n", "#n/a", "#value!", "#ref!", "#div/0!")
_OTHER_GAPS = ("na", "none", "-", "--", "?", ".", "\u2013", "\u2014")
_INDEX = re.compile(r"(|index|column 0|unnamed: \d+|__index_level_\d+__)", re.IGNORECASE)
_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*)|.*[a-z](Id|ID)")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})\.0*")
_LARGEST = 1e30


def quoted(text: str) -> str:
    return json.dumps(text[:60], ensure_ascii=False)


def listed(names: list[str]) -> str:
    more = f", and {len(names) - 12:,} more" if len(names) > 12 else ""
    return ", ".join(map(quoted, names[:12])) + more


def without_gaps(cells: Any, is_label: bool = False) -> Any:
    """Gaps become nulls."""
    gaps = pa.array(_GAPS if is_label else _GAPS + _OTHER_GAPS)
    is_gap = pc.is_in(pc.ascii_lower(cells), gaps)
    return pc.if_else(is_gap, None, cells) if pc.any(is_gap).as_py() else cells


def _values(cells: Any) -> Any:
    """Gaps become nulls, and a column of true and false one of 1 and 0."""
    cells = without_gaps(cells)
    if [it.lower() for it in cells.drop_null()[:1].to_pylist()] not in (["true"], ["false"]):
        return cells
    flags = pc.index_in(pc.ascii_lower(cells), pa.array(["false", "true"]))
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


class Columns:
    """`decimal` and `day_first` are the job's, and count only where the file leaves a doubt."""

    def __init__(self, sheet: Sheet, decimal: str, day_first: bool | None) -> None:
        self._sheet, self._decimal, self._day_first = sheet, decimal, day_first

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
        row = pc.index(pc.and_(pc.is_valid(cells), pc.is_null(values)), True).as_py()
        if row >= 0:
            cause = f"the column {quoted(name)} holds {kind}, but has {quoted(cells[row].as_py())}"
            raise self._sheet.fault(row, cause + advice)

    def _usual_mark(self) -> str:
        readings = (Readings(self._sample(name)) for name in self._sheet.columns)
        marks = {it.mark for it in readings if it.share > 0.5} - {""}
        return marks.pop() if len(marks) == 1 else ""

    def numbers(self, name: str, advice: str = "") -> Any:
        cells = self._cells(name)
        readings = Readings(cells)
        mark = "point"
        if (row := readings.first_in_doubt) >= 0:
            is_typed = self._sheet.file.kind in ("parquet", "json", "jsonl")
            cell = cells[row].as_py()
            if "," in cell or not is_typed:
                self._decimal = self._decimal or self._usual_mark()
                mark = self._decimal or "point" * ("," not in cell)
            if not mark:
                raise self._sheet.fault(
                    row,
                    f"in the column {quoted(name)}, the comma of {quoted(cell)} may be a decimal "
                    "mark or may group thousands; set data.decimal to comma or to point",
                )
        values = readings.choose(mark)
        values = pc.if_else(pc.less_equal(pc.abs(values), _LARGEST), values, None)
        self._refuse_others(name, cells, values, "numbers", advice)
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
        day_first = self._day_first if shown is None else shown
        if day_first is None and doubtful:
            raise self._sheet.fault(
                pc.index(cells, doubtful).as_py(),
                f"in the column {quoted(name)}, {quoted(doubtful)} may have its day or its month "
                "first; set data.day_first to true or to false",
            )
        values = mapped(cells, distinct, [dates.milliseconds(it, bool(day_first)) for it in texts])
        self._refuse_others(name, cells, values, "dates", advice)
        return values

    def categories(self, name: str) -> tuple[list[str], Any]:
        """Their names, without letter case or a full stop, and each row's number among those."""
        cells = self._cells(name)
        distinct = pc.unique(cells).drop_null()
        folded = [_folded(it) for it in distinct.to_pylist()]
        if max(map(len, folded), default=0) > 1000:
            raise BadInput(
                f"{self._sheet.file.path}: the column {quoted(name)} has a category of over 1,000 "
                "characters; list it under data.ignore"
            )
        numbers = {it: number for number, it in enumerate(sorted(set(folded)))}
        return list(numbers), mapped(cells, distinct, [numbers[it] for it in folded])

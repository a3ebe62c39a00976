"""Reads files of text and of records a piece at a time, as people and their programs save them."""

import collections
import contextlib
import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from .errors import BadInput

# Its keys are as `heading` leaves them. Those of a table without headings are "0", "1" and so on.
Record = dict[str, Any]

MAX_RECORD = 16 << 20
_TOO_LONG = "is over the limit of 16 MiB for a record"
_MAX_ARRAY = 256 << 20
# A table of zeros compresses far better than the ratio, but reaches its limit of cells first.
_MAX_UNPACKED = 2 << 30
_MAX_RATIO = 100
# So many rows show what a table's separator, headings and columns are.
SAMPLE = 200
_MOST_TITLES = 10
# So many show whether a label recurs, even among thousands of classes.
_LONG_SAMPLE = 100_000
_NAME = re.compile(r"([\w.-]{1,40}( [\w.-]{1,40}){0,2})?")


def heading(text: object) -> str:
    return str(text).strip().casefold()


def is_number(value: object) -> bool:
    with contextlib.suppress(ValueError):
        return abs(float(str(value))) < float("inf")
    return False


def _rows(lines: Iterator[str], separator: str, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, each with its first line."""
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, strict=True, quoting=quoting)  # type: ignore[arg-type]
    line = 1
    try:
        for row in reader:
            if "".join(row).strip() and not (line == 1 and row[0].startswith("sep=")):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}: its quotes do not match ({error})") from None


def _stands_out(cell: str, others: list[str]) -> bool:
    """Whether it must be the heading of a column of numbers or of a few labels."""
    if not others or is_number(cell) or cell in others:
        return False
    counts = collections.Counter(others)
    return all(map(is_number, others)) or (len(others) > 5 and min(counts.values()) > 1)


def _heads_labels(top: list[str], rest: Iterator[list[str]]) -> bool:
    """Whether a row is of names, and the rest have a column of labels that never repeats it."""
    if not all(_NAME.fullmatch(cell.strip()) and not is_number(cell) for cell in top):
        return False
    columns = [collections.Counter[int]() for _ in top]
    for row in itertools.islice(rest, _LONG_SAMPLE):
        if row != top:
            for counts, cell in zip(columns, row, strict=False):
                counts[hash(heading(cell))] += 1
    recurs = [
        hash(heading(cell)) in counts
        for cell, counts in zip(top, columns, strict=True)
        if counts.total() > 5 and 2 * sum(it == 1 for it in counts.values()) < counts.total()
    ]
    return bool(recurs) and not any(recurs)


class _LimitedGzip(gzip.GzipFile):
    """gzip can shrink data a thousandfold, and a table is held in memory, and tokens on disk."""

    def __init__(self, path: Path, raw: io.BufferedReader) -> None:
        super().__init__(fileobj=raw)
        self._path = path
        self._bytes_left = max(_MAX_UNPACKED, _MAX_RATIO * path.stat().st_size)

    def read1(self, size: int = -1) -> bytes:
        """A TextIOWrapper reads through this."""
        data = super().read1(size)
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            raise BadInput(
                f"{self._path}: is over the limit for a gzipped file, since it unpacks to more "
                f"than {_MAX_UNPACKED >> 30} GiB and more than {_MAX_RATIO} times its size; "
                "unpack it first"
            )
        return data


class File:
    """`advance` hears how many of its bytes have been read."""

    def __init__(self, path: str, advance: Callable[[int], None]) -> None:
        self.path = Path(path)
        self._advance = advance
        name = self.path.name.lower()
        self._zipped = name.endswith(".gz")
        self.kind = Path(name.removesuffix(".gz")).suffix[1:]

    def fault(self, line: int, cause: object) -> BadInput:
        unit = {"parquet": "row", "json": "record"}.get(self.kind, "line")
        return BadInput(f"{self.path}: {unit} {line}: {cause}")

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[io.TextIOWrapper, Callable[[], None]]]:
        with open(self.path, "rb") as raw:
            stream: Any = _LimitedGzip(self.path, raw) if self._zipped else raw
            try:
                encoding = json.detect_encoding(stream.peek(4)[:4])
                with io.TextIOWrapper(stream, encoding, "surrogateescape") as text:
                    yield text, lambda: self._advance(raw.tell())
            except (EOFError, UnicodeError, gzip.BadGzipFile, zlib.error) as error:
                raise BadInput(f"{self.path}: is damaged: {error}") from None

    def _check(self, text: str, line: int) -> None:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            line += text.count("\n", 0, error.start)
            cause = "is not UTF-8; save the file in that encoding"
            raise BadInput(f"{self.path}: line {line}: {cause}") from None

    def blocks(self, size: int) -> Iterator[str]:
        with self._open() as (text, report):
            line = 1
            while block := text.read(size):
                self._check(block, line)
                line += block.count("\n")
                report()
                yield block

    def lines(self) -> Iterator[str]:
        with self._open() as (text, report):
            for number, line in enumerate(iter(lambda: text.readline(MAX_RECORD + 1), ""), 1):
                if len(line) > MAX_RECORD:
                    raise self.fault(number, _TOO_LONG)
                if not line.isascii():
                    self._check(line, number)
                if number % 64 == 0:
                    report()
                yield line

    def records(
        self, known: Collection[str], classes: Collection[str] | None = None
    ) -> Iterator[tuple[int, Record]]:
        """Each with its line. A row that has one of the `known` names is a table's headings.

        `classes` is given if the records have labels, and has those that are known.
        """
        if self.kind == "txt":
            return ((number, {"text": it.rstrip("\n")}) for number, it in self.filled_lines())
        if self.kind in ("csv", "tsv"):
            names, rows = self.table(known, classes)
            keys = [heading(name) for name in names]
            return ((line, dict(zip(keys, row, strict=False))) for line, row in rows)
        values = self._parquet() if self.kind == "parquet" else self.json_values()
        return ((line, self._record(line, value)) for line, value in values)

    def _record(self, line: int, value: Any) -> Record:
        if not isinstance(value, dict):
            raise self.fault(line, 'must be an object, such as {"text": "..."}')
        return {heading(key): it for key, it in value.items()}

    def parse(self, text: str, line: int) -> Any:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            line += text.rstrip().count("\n", 0, error.pos)
            raise BadInput(f"{self.path}: line {line}: is not JSON: {error.msg}") from None
        except (RecursionError, ValueError):
            raise self.fault(line, "is nested too deeply, or has too long a number") from None

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        return ((number, it) for number, it in enumerate(self.lines(), 1) if not it.isspace())

    def is_one_array(self) -> bool:
        """Otherwise a file of JSON has a value on each line, whatever its name says."""
        self.kind = "json" if next(self.blocks(4096), "").lstrip().startswith("[") else "jsonl"
        return self.kind == "json"

    def json_values(self) -> Iterator[tuple[int, Any]]:
        if not self.is_one_array():
            return ((number, self.parse(it, number)) for number, it in self.filled_lines())
        whole = next(self.blocks(_MAX_ARRAY + 1))
        if len(whole) > _MAX_ARRAY:
            raise BadInput(f"{self.path}: is one array of over 256 MiB; save it as JSONL")
        return enumerate(self.parse(whole, 1), 1)

    def _parquet(self) -> Iterator[tuple[int, Any]]:
        import pyarrow

        from .parquet import open_parquet

        try:
            table = open_parquet(self.path)
            done = 0
            for batch in table.iter_batches(256):
                if batch.nbytes > MAX_RECORD:
                    self._check_rows(batch, done + 1)
                yield from enumerate(batch.to_pylist(), done + 1)
                done += len(batch)
                self._advance(self.path.stat().st_size * done // max(1, table.metadata.num_rows))
        except (pyarrow.ArrowException, OSError, OverflowError, ValueError) as error:
            raise BadInput(f"{self.path}: cannot be read as Parquet: {error}") from None

    def _check_rows(self, batch: Any, first: int) -> None:
        # A slice of a categorical column would count its whole dictionary.
        columns = [
            it.dictionary_decode() if hasattr(it, "dictionary") else it for it in batch.columns
        ]
        for row in range(len(batch)):
            if sum(it.slice(row, 1).nbytes for it in columns) > MAX_RECORD:
                raise self.fault(first + row, _TOO_LONG)

    def _dialect(self) -> tuple[str, bool]:
        """The separator that gives the most rows of one width, and whether cells are quoted."""

        def evenness(dialect: tuple[str, bool]) -> float:
            widths: collections.Counter[int] = collections.Counter()
            try:
                widths.update(
                    len(it) for _, it in itertools.islice(_rows(self.lines(), *dialect), SAMPLE)
                )
            except csv.Error:
                return 0
            width, count = max(widths.items(), key=lambda it: it[::-1], default=(1, 0))
            # A table of one column has none, and its texts have some of any separator.
            return count / widths.total() if width > 1 else 0

        usual = ("\t" if self.kind == "tsv" else ",", True)
        # Many files with tabs leave quotes as they are.
        best = max(
            [("\t", True), ("\t", False), usual, (",", True), (";", True), ("|", True)],
            key=evenness,
        )
        if evenness(best) <= 0.5:
            return usual
        if best == ("\t", True):
            try:
                collections.deque(_rows(self.lines(), *best), 0)
            except csv.Error:
                return "\t", False
        return best

    def table(
        self, known: Collection[str], classes: Collection[str] | None = None
    ) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
        """The columns' names, and each row with its line. A row may end in further empty cells."""
        csv.field_size_limit(MAX_RECORD)
        separator, quoted = self._dialect()

        def all_rows() -> Iterator[tuple[int, list[str]]]:
            try:
                yield from _rows(self.lines(), separator, quoted)
            except csv.Error as error:
                raise BadInput(f"{self.path}: {error}") from None

        rows = all_rows()
        sample = list(itertools.islice(rows, SAMPLE))
        names, first = _headings([row for _, row in sample], known)
        if classes is not None and names[:1] == ["0"] and len(sample) > first:
            top = sample[first][1]
            rest = (row for _, row in itertools.islice(all_rows(), first + 1, None))
            has_class = any(cell.strip() in classes for cell in top)
            if len(top) == len(names) and not has_class and _heads_labels(top, rest):
                names, first = _named(top), first + 1
        # Files that were joined repeat their header.
        header = sample[first - 1][1] if first and names[0] != "0" else None

        def body() -> Iterator[tuple[int, list[str]]]:
            width = len(names)
            for line, row in itertools.chain(sample[first:], rows):
                if len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
                    cells = f"{len(row)} cell{'s' * (len(row) != 1)}"
                    raise self.fault(line, f"has {cells}, but the table has {width} columns")
                if row != header:
                    yield line, row

        return names, body()


def _named(row: list[str]) -> list[str]:
    names = [heading(cell) for cell in row]
    firsts = {name: i for i, name in reversed(list(enumerate(names)))}
    return [
        row[i].strip() if it and firsts[it] == i else f"column {i}" for i, it in enumerate(names)
    ]


def _headings(sample: list[list[str]], known: Collection[str]) -> tuple[list[str], int]:
    """The columns' names, and how many rows come before the first record."""

    def filled(row: list[str]) -> int:
        return sum(bool(cell.strip()) for cell in row)

    if not sample:
        return [], 0
    width = collections.Counter(map(len, reversed(sample))).most_common(1)[0][0]
    # A title has one cell.
    wide = (
        i
        for i, row in enumerate(sample[:_MOST_TITLES])
        if filled(row) >= min(2, filled(sample[-1]))
    )
    first = next(wide, 0)
    for index in range(first, min(first + _MOST_TITLES, len(sample))):
        row = sample[index]
        # Further down, only lines of another shape may come before it.
        if width > 1 and any(filled(it) >= min(filled(row), width) for it in sample[first:index]):
            continue
        if any(heading(cell) in known for cell in row):
            return _named(row), index + 1
    rest = [row for row in sample[first + 1 :] if len(row) == width]
    top = sample[first]
    if len(top) == width and any(
        _stands_out(top[i], [row[i] for row in rest]) for i in range(width)
    ):
        return _named(top), first + 1
    # Here a lone cell of a whole row may as well be a record that lacks its label.
    titles = next((i for i, row in enumerate(sample[:first]) if len(row) >= width), first)
    return [str(index) for index in range(width)], titles

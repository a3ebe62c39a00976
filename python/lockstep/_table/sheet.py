"""Reads a file into columns of text, so that every format is understood by the same rules."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .._text.errors import BadInput
from .._text.records import File, heading
from .._text.samples import list_text

MAX_COLUMNS = 10_000
MAX_CELLS = 500_000_000
_CELLS_AT_ONCE = 200_000

# A piece of a file: its rows' lines, and the columns that it has, by name.
_Piece = tuple[Any, dict[str, Any]]


@dataclass
class Sheet:
    file: File
    # Chunked arrays of strings without nulls, by their headings as the file spells them.
    columns: dict[str, Any]
    lines: Any
    # The headings of the columns that Parquet or JSON holds as numbers, and not as text.
    typed: set[str]

    @property
    def has_headings(self) -> bool:
        return list(self.columns) != [str(index) for index in range(len(self.columns))]

    def find(self, name: str) -> str | None:
        return next((own for own in self.columns if heading(own) == heading(name)), None)

    def fault(self, row: int, cause: str) -> BadInput:
        return self.file.fault(self.lines[row].as_py(), cause)

    def keep(self, rows: Any) -> None:
        self.lines = self.lines.filter(rows)
        for name, cells in self.columns.items():
            self.columns[name] = cells.filter(rows)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return list_text(value)
    return "" if value is None else str(value)


def _csv(file: File, known: Collection[str]) -> Iterator[_Piece]:
    names, rows = file.table(known)
    while piece := list(itertools.islice(rows, 1 + _CELLS_AT_ONCE // max(1, len(names)))):
        lines, batch = zip(*piece, strict=True)
        columns = zip(names, zip(*batch, strict=False), strict=False)
        yield pa.array(lines, pa.int64()), {name: pa.array(it, pa.string()) for name, it in columns}


def _from_objects(
    file: File, lines: list[int], batch: list[Any], typed: set[str]
) -> dict[str, Any]:
    for line, value in zip(lines, batch, strict=True):
        if not isinstance(value, dict):
            raise file.fault(line, 'must be an object, such as {"age": 28}')
        if dict in map(type, value.values()):
            raise file.fault(
                line, "has an object within it, and a table has one value in each cell"
            )
    names = dict.fromkeys(itertools.chain.from_iterable(batch))
    _check_size(file, len(names), 0)
    columns = {name: [it.get(name) for it in batch] for name in names}
    typed.update(heading(name) for name, it in columns.items() if {int, float} & set(map(type, it)))
    return {name: pa.array(list(map(_cell, it)), pa.string()) for name, it in columns.items()}


def _typed_in(schema: Any) -> Iterator[str]:
    for field in schema:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            yield heading(field.name)


def _by_arrow(texts: list[str], first: Any, typed: set[str]) -> dict[str, Any] | None:
    """It is several times quicker, but takes only lines whose types agree, and names no line."""
    import pyarrow.json

    if not isinstance(first, dict):
        return None
    # It would otherwise take some text for times.
    schema = pa.schema((key, pa.string()) for key, it in first.items() if isinstance(it, str))
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader("".join(texts).encode()),
            pyarrow.json.ReadOptions(use_threads=False, block_size=1 << 25),
            pyarrow.json.ParseOptions(schema),
        )
    except pa.ArrowException:
        return None
    is_plain = not any(
        pa.types.is_nested(it) or pa.types.is_temporal(it) for it in table.schema.types
    )
    if len(table) != len(texts) or not is_plain:
        return None
    typed.update(_typed_in(table.schema))
    names = dict.fromkeys([*first, *table.column_names])
    return {name: _as_text(table[name].combine_chunks()) for name in names}


def _json(file: File, typed: set[str]) -> Iterator[_Piece]:
    is_array = file.is_one_array()
    rows = file.json_values() if is_array else file.filled_lines()
    for first in rows:
        line, value = first
        start = value if is_array else file.parse(value, line)
        count = _CELLS_AT_ONCE // (1 + len(start) if isinstance(start, dict) else 1)
        lines, batch = map(list, zip(first, *itertools.islice(rows, count), strict=True))
        columns = None if is_array else _by_arrow(batch, start, typed)
        if columns is None:
            values = batch if is_array else list(map(file.parse, batch, lines))
            columns = _from_objects(file, lines, values, typed)
        yield pa.array(lines, pa.int64()), columns


def _as_text(cells: Any) -> Any:
    if pa.types.is_nested(cells.type):
        return pa.array(list(map(_cell, cells.to_pylist())), pa.string())
    if pa.types.is_timestamp(cells.type):
        # Without its zone it reads as UTC, which needs no database of zones.
        cells = cells.cast(pa.timestamp("us"), safe=False)
    return pc.fill_null(cells.cast(pa.string()), "")


def _parquet(file: File, advance: Callable[[int], None], typed: set[str]) -> Iterator[_Piece]:
    from .._text.parquet import open_parquet

    try:
        table = open_parquet(file.path)
        rows, done = table.metadata.num_rows, 0
        names = table.schema_arrow.names
        if len(set(names)) < len(names):
            raise BadInput(f"{file.path}: has two columns of one name")
        _check_size(file, len(names), rows)
        typed.update(_typed_in(table.schema_arrow))
        for batch in table.iter_batches():
            lines = pa.array(range(done + 1, done + len(batch) + 1), pa.int64())
            done += len(batch)
            advance(file.path.stat().st_size * done // max(1, rows))
            yield lines, dict(zip(batch.schema.names, map(_as_text, batch.columns), strict=True))
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise BadInput(f"{file.path}: cannot be read as Parquet: {error}") from None


def _check_size(file: File, columns: int, rows: int) -> None:
    if columns > MAX_COLUMNS or max(1, columns) * rows > MAX_CELLS:
        limits = f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells"
        raise BadInput(f"{file.path}: is over the limits for a table, of {limits}")


def read(path: str, known: Collection[str], advance: Callable[[int], None]) -> Sheet:
    """A row with one of the `known` names has the headings. `advance` hears of the bytes read."""
    file = File(path, advance)
    typed: set[str] = set()
    if file.kind == "parquet":
        pieces = _parquet(file, advance, typed)
    else:
        pieces = _csv(file, known) if file.kind in ("csv", "tsv", "txt") else _json(file, typed)
    lines: list[Any] = []
    chunks: dict[str, list[Any]] = {}
    spellings: dict[str, str] = {}
    rows = 0
    try:
        for numbers, columns in pieces:
            lines.append(numbers)
            given = {}
            for name, cells in columns.items():
                own = spellings.setdefault(heading(name), name.strip())
                if own in given:
                    raise BadInput(f"{file.path}: spells the column {own!r} in two ways")
                given[own] = pc.utf8_trim_whitespace(cells)
                if own not in chunks:
                    chunks[own] = [pa.repeat("", rows)]
            rows += len(numbers)
            _check_size(file, len(chunks), rows)
            for name, earlier in chunks.items():
                earlier.append(given[name] if name in given else pa.repeat("", len(numbers)))
    except UnicodeEncodeError:
        raise BadInput(f"{file.path}: has half of a surrogate pair") from None
    if rows == 0:
        raise BadInput(f"{file.path}: has no rows")
    columns = {name: pa.chunked_array(parts) for name, parts in chunks.items()}
    return Sheet(file, columns, pa.chunked_array(lines), typed)

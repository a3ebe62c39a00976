"""Opens a Parquet file, unless it would unpack to far more than its size."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from .errors import BadInput

_MAX_UNPACKED = 1 << 30
_MAX_RATIO = 100
_BYTES_AT_ONCE = 1 << 24
# Without a buffer, a row group would be read all at once.
_BUFFERED = {"buffer_size": 1 << 20, "pre_buffer": False}
# A check can take as long as reading the file, and a file may be opened twice.
_checked: set[tuple[str, int, int]] = set()


def open_parquet(path: str | Path) -> Any:
    """Returns a ParquetFile. A damaged file raises Arrow's own errors."""
    file = pyarrow.parquet.ParquetFile(path, **_BUFFERED)
    status = os.stat(path)
    limit = max(_MAX_UNPACKED, _MAX_RATIO * status.st_size)
    version = str(path), status.st_mtime_ns, limit
    if version not in _checked and _unpacks_beyond(limit, path, file.metadata):
        raise BadInput(
            f"{path}: is over the limit for a Parquet file, since it unpacks to more than "
            f"{_MAX_UNPACKED >> 30} GiB and more than {_MAX_RATIO} times its size"
        )
    _checked.add(version)
    return file


def _unpacks_beyond(limit: int, path: str | Path, metadata: Any) -> bool:
    columns = [metadata.schema.column(it) for it in range(metadata.num_columns)]
    total, repeating = 0, []
    for group in range(metadata.num_row_groups):
        for index, column in enumerate(columns):
            chunk = metadata.row_group(group).column(index)
            # A run of equal values takes a few bytes in a page, however long it is.
            width = max(0, column.length) + 8 * (column.max_repetition_level > 0)
            total += max(0, chunk.total_uncompressed_size, width * chunk.num_values)
            if column.physical_type == "BYTE_ARRAY" and any(
                "DICTIONARY" in it or it == "DELTA_BYTE_ARRAY" for it in chunk.encodings
            ):
                repeating.append((group, index, chunk))
    # These encodings store a repeated string once, so the metadata gives only an upper bound.
    bound = sum(max(0, it.num_values * it.total_uncompressed_size) for _, _, it in repeating)
    if total > limit or total + bound <= limit:
        return total > limit
    for group, index, chunk in repeating:
        size = 0
        for piece in _string_sizes(path, metadata, group, index):
            size += piece
            if total + size - chunk.total_uncompressed_size > limit:
                return True
        total += max(0, size - chunk.total_uncompressed_size)
    return False


def _string_sizes(path: str | Path, metadata: Any, group: int, index: int) -> Iterator[int]:
    """Of a column chunk, a batch at a time, without expanding its dictionary."""
    chunk = metadata.row_group(group).column(index)
    packed = max(1, chunk.total_uncompressed_size)
    is_delta = "DELTA_BYTE_ARRAY" in chunk.encodings
    # Arrow cannot keep shared prefixes packed, but no string is longer than its chunk.
    rows = _MAX_UNPACKED if is_delta else _BYTES_AT_ONCE * metadata.row_group(group).num_rows
    with pyarrow.parquet.ParquetFile(
        path, metadata=metadata, read_dictionary=[] if is_delta else [index], **_BUFFERED
    ) as file:
        entries = 0
        for batch in file.reader.iter_batches(
            min(max(1, rows // packed), 1 << 16), [group], [index], use_threads=False
        ):
            strings = _leaves(batch.column(0))
            if not pa.types.is_dictionary(strings.type):
                yield strings.nbytes
                continue
            yield pc.sum(pc.binary_length(strings.dictionary).take(strings.indices)).as_py() or 0
            # The writer's dictionary was full, so the remaining pages hold each string whole.
            if 0 < entries < len(strings.dictionary):
                return
            entries = len(strings.dictionary)


def _leaves(cells: Any) -> Any:
    """The values of the one column within lists and structs."""
    while True:
        if isinstance(cells, pa.ExtensionArray):
            cells = cells.storage
        elif pa.types.is_struct(cells.type):
            cells = cells.field(0)
        elif pa.types.is_nested(cells.type):
            cells = cells.values
        else:
            return cells

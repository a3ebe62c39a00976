"""What the columns of a Parquet file of images mean, as Hugging Face's `datasets` writes them."""

import contextlib
import json
import math
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from .._text.errors import BadInput
from .._text.parquet import open_parquet
from .._text.records import heading
from .._text.samples import CELL_SEPARATOR
from .columns import listed, quoted

# Each has its likeliest first.
_USUAL_IMAGES = ("image", "img")
_USUAL_TARGETS = ("label", "labels", "class", "target", "category", "y")
# Of JPEG, PNG, GIF and TIFF. Those of WebP and BMP are too short to go by alone.
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")
_BYTES_AT_ONCE = 1 << 24
_ROWS_AT_ONCE = 256


def _is_image(cell: Any) -> bool:
    data = (cell["bytes"] if isinstance(cell, dict) else cell) or b""
    is_bmp = data.startswith(b"BM") and int.from_bytes(data[2:6], "little") == len(data)
    return data.startswith(_SIGNATURES) or data[8:12] == b"WEBP" or is_bmp


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0 and _holds_bytes(kind.field("bytes").type)
    return str(kind) in ("binary", "large_binary", "binary_view")


def _class_names(feature: Any) -> list[str]:
    """Those of a ClassLabel, or of a list of them."""
    if isinstance(feature, list) and len(feature) == 1:
        feature = feature[0]
    if isinstance(feature, dict) and "feature" in feature:
        feature = feature["feature"]
    if not isinstance(feature, dict) or not isinstance(feature.get("names"), list):
        return []
    return list(map(str, feature["names"]))


class ImageFile:
    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "rb") as file:
            if file.read(32).startswith(b"version https://git-lfs"):
                raise self.fault("is a pointer of Git LFS, and not the file; run `git lfs pull`")
        with self._reading():
            self._file = open_parquet(path)
            schema = self._file.schema_arrow
            self.types: dict[str, Any] = dict(zip(schema.names, schema.types, strict=True))
        if len(self.types) < len(schema):
            raise self.fault("has two columns of one name")
        self._features: dict[str, Any] = {}
        if described := (schema.metadata or {}).get(b"huggingface"):
            try:
                self._features = dict(json.loads(described).get("info", {}).get("features", {}))
            except (ValueError, TypeError, AttributeError):
                raise self.fault("has damaged `huggingface` metadata") from None

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise self.fault(f"cannot be read as Parquet: {error}") from None

    def fault(self, cause: str) -> BadInput:
        return BadInput(f"{self.path}: {cause}")

    def class_names(self, column: str) -> list[str]:
        return _class_names(self._features.get(column))

    def rows(self, columns: list[str]) -> Iterator[tuple[Any, ...]]:
        if lacking := [it for it in columns if it not in self.types]:
            raise self.fault(f"lacks the column {listed(lacking)}")
        with self._reading():
            for index in range(self._file.num_row_groups):
                group = self._file.metadata.row_group(index)
                fitting = _BYTES_AT_ONCE * group.num_rows // max(1, group.total_byte_size)
                size = max(1, min(_ROWS_AT_ONCE, fitting))
                for batch in self._file.iter_batches(size, [index], columns, use_threads=False):
                    yield from zip(*(batch.column(it).to_pylist() for it in columns), strict=True)

    def row_count(self) -> int:
        return int(self._file.metadata.num_rows)

    def _find(self, name: str) -> str | None:
        return next((it for it in self.types if heading(it) == heading(name)), None)

    def _named(self, key: str, name: str) -> str:
        names = list(self.types)
        if (found := self._find(name)) is not None:
            return found
        if name.isdecimal() and int(name) < len(names):
            return names[int(name)]
        raise self.fault(
            f"has no column {quoted(name)} for data.{key}; its columns are {listed(names)}"
        )

    def _has_images(self, column: str) -> bool:
        if not _holds_bytes(self.types[column]):
            return False
        feature = self._features.get(column)
        if isinstance(feature, dict) and feature.get("_type") == "Image":
            return True
        start = zip(range(_ROWS_AT_ONCE), self.rows([column]), strict=False)
        return any(_is_image(cell) for _, (cell,) in start)

    def check_holds_bytes(self, column: str) -> None:
        if column in self.types and not _holds_bytes(self.types[column]):
            kind = str(self.types[column])[:100]
            raise self.fault(f"the column {quoted(column)} holds {kind}, and not image files")

    def choose_images(self, wanted: str) -> str | None:
        if wanted:
            return self._named("image", wanted)
        found = list(filter(self._has_images, self.types))
        usual = [it for it in found if heading(it) in _USUAL_IMAGES]
        if len(found) > 1 and len(usual) != 1:
            raise self.fault(f"needs data.image to name the column of images, of {listed(found)}")
        return next(iter(usual + found), None)

    def choose_targets(self, wanted: list[str]) -> list[str]:
        others = [name for name, kind in self.types.items() if not _holds_bytes(kind)]
        if not others:
            raise self.fault("has no column of labels")
        if wanted:
            return [self._named("target", it) for it in wanted]
        usual = [it for it in map(self._find, _USUAL_TARGETS) if it][:1]
        choices = usual or list(filter(self.class_names, others)) or others
        if len(choices) > 1:
            raise self.fault(f"needs data.target to name the column to learn, of {listed(choices)}")
        return choices


def _as_item(name: str) -> str:
    """In a list, quotation marks end a name."""
    return name.replace('"', "'")


class Labels:
    """Writes the target cells of one file's rows as a table of labels would have them."""

    def __init__(self, file: ImageFile, targets: list[str], task: str) -> None:
        self._file, self._targets = file, targets
        self._names = {it: file.class_names(it) for it in targets}
        self._takes_lists = task == "multi_label" and len(targets) == 1
        self._are_flags = task == "multi_label" and len(targets) > 1
        self._classifies = task == "classification"
        for name in filter(file.types.__contains__, targets):
            if len(set(self._names[name])) < len(self._names[name]):
                raise file.fault(f"the column {quoted(name)} gives two classes one name")
            kind = file.types[name]
            is_list = pa.types.is_nested(kind) and hasattr(kind, "value_type")
            if is_list and not self._takes_lists:
                advice = "which only `task: multi_label` takes, as its one target"
                raise file.fault(f"the column {quoted(name)} holds lists, {advice}")
            kind = kind.value_type if is_list else kind
            if pa.types.is_nested(kind) or _holds_bytes(kind):
                cause = f"holds {str(kind)[:100]}, and not classes or numbers"
                raise file.fault(f"the column {quoted(name)} {cause}")

    def classes(self) -> list[str]:
        """In the order that the file gives them, if it does."""
        names = self._names[self._targets[0]]
        if self._takes_lists:
            return list(map(_as_item, names))
        return names if self._classifies else []

    def _text(self, row: int, column: str, cell: Any) -> str | None:
        if cell is None or (isinstance(cell, float) and math.isnan(cell)):
            return None
        names = self._names[column]
        if names and isinstance(cell, int):
            if not -1 <= cell < len(names):
                cause = f"has the class {cell}, but names only {len(names):,}"
                raise self._file.fault(f"row {row}: the column {quoted(column)} {cause}")
            return None if cell < 0 else str(cell) if self._are_flags else names[cell]
        text = str(int(cell) if isinstance(cell, bool) and not self._classifies else cell).strip()
        if "\0" in text or CELL_SEPARATOR in text:
            cause = f"the column {quoted(column)} has a control character"
            raise self._file.fault(f"row {row}: {cause}")
        return text or None

    def _list(self, row: int, cells: list[Any]) -> str | None:
        column = self._targets[0]
        are_flags = not self._names[column] and len(cells) > 2 and set(cells) <= {0, 1}
        if are_flags:
            raise self._file.fault(
                f"row {row}: the column {quoted(column)} has a list of 0 and 1; "
                "list the sample's classes, or give each class a column"
            )
        items = [_as_item(text) for it in cells if (text := self._text(row, column, it))]
        if cells and not items:
            return None
        return "[" + ", ".join(f'"{it}"' for it in items) + "]"

    def of(self, row: int, cells: tuple[Any, ...]) -> str | None:
        """None if the row has no label."""
        if self._takes_lists and isinstance(cells[0], list):
            return self._list(row, cells[0])
        if self._takes_lists and self._names[self._targets[0]]:
            return self._list(row, list(cells))
        texts = [self._text(row, *it) for it in zip(self._targets, cells, strict=True)]
        return CELL_SEPARATOR.join(filter(None, texts)) if all(texts) else None

"""Hands a DataFrame to the program as Parquet, whose numbers have no decimal mark to misread."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from lockstep._api import Error


def _cells(column: Any) -> Any:
    """Numbers keep their type. All else becomes text, in which dates are ISO 8601."""
    import pyarrow as pa

    # It fails for a mixture of types.
    with suppress(pa.ArrowException, OverflowError, TypeError):
        cells = pa.array(column, from_pandas=True)
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        if any(is_kind(cells.type) for is_kind in kinds):
            return cells
    texts = zip(column.astype(str), column.isna(), strict=True)
    return pa.array(["" if is_missing else it for it, is_missing in texts], pa.string())


def write_frame(frame: Any, file: Path) -> None:
    try:
        import pyarrow as pa
        import pyarrow.parquet
    except ImportError:
        raise Error("UNIMPLEMENTED", "data: a DataFrame needs pyarrow; install it") from None
    # A datasets.Dataset, or a Series.
    frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame
    frame = frame.to_frame() if frame.ndim == 1 else frame
    columns = [_cells(column) for _, column in frame.items()]
    pyarrow.parquet.write_table(pa.table(columns, names=list(map(str, frame.columns))), file)

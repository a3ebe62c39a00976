"""Reads numbers as programs and spreadsheets write them, with either decimal mark."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_CURRENCY = "[$€£¥₹]"
_SPACES = "[ '\u2019]"


def _pattern(mark: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(({group}|{_SPACES})\d{{3}})+"
    return rf"^[+-]?(({grouped}|\d+)({mark}\d*)?|{mark}\d+)([eE][+-]?\d{{1,3}})?$"


def _undecorated(cells: Any) -> Any:
    cells = pc.utf8_normalize(cells, "NFKC")
    for pattern, replacement in (
        (rf"\s*{_CURRENCY}\s*", ""),
        ("^\u2212", "-"),
        (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
        # A division would round twice.
        (" ?%$", "e-2"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _read(cells: Any, mark: str) -> Any:
    group = "," if mark == "." else r"\."
    fits = pc.match_substring_regex(cells, _pattern("[" + mark + "]", group))
    digits = pc.replace_substring_regex(pc.if_else(fits, cells, None), f"{group}|{_SPACES}", "")
    return pc.replace_substring(digits, ",", ".").cast(pa.float64())


def _has_fraction(cells: Any) -> bool:
    """1.5 does, while 1.234 may be over a thousand."""
    dotted = cells.filter(pc.match_substring(cells, "."))
    grouped = pc.match_substring_regex(dotted, r"^[+-]?[1-9]\d{0,2}\.\d{3}$")
    return not pc.all(grouped, min_count=0).as_py()


class Readings:
    """A column's numbers with a decimal point, and with a comma. What is none is null."""

    def __init__(self, cells: Any) -> None:
        self._given: int = len(cells) - cells.null_count
        try:
            self.point = cells.cast(pa.float64())
        except pa.ArrowInvalid:
            cells = _undecorated(cells)
            self.point, self.comma = _read(cells, "."), _read(cells, ",")
            return
        if _has_fraction(cells[:1000]) or _has_fraction(cells):
            self.comma = None
        else:
            is_whole = not pc.any(pc.match_substring(cells, ".")).as_py()
            self.comma = self.point if is_whole else _read(cells, ",")

    def _count(self, numbers: Any) -> int:
        return 0 if numbers is None else len(numbers) - numbers.null_count

    @property
    def share(self) -> float:
        """Of the cells that are not empty, those that are numbers."""
        return max(self._count(self.point), self._count(self.comma)) / max(1, self._given)

    @property
    def mark(self) -> str:
        """The decimal mark that reads more of them, or "" if neither does."""
        ahead = self._count(self.point) - self._count(self.comma)
        return "" if ahead == 0 else "point" if ahead > 0 else "comma"

    @property
    def first_in_doubt(self) -> int:
        """The first row that the two marks read differently, if neither is ahead; or -1."""
        if self.mark or self.comma is None:
            return -1
        return int(pc.index(pc.not_equal(self.point, self.comma), True).as_py())

    def choose(self, otherwise: str) -> Any:
        return self.comma if (self.mark or otherwise) == "comma" else self.point

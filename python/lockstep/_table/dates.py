"""Reads dates and times as milliseconds since 1970, in UTC if they name no zone."""

import re
from datetime import datetime, timedelta

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTH = rf"(?P<name>{_MONTHS.replace(' ', '|')})[a-z]*\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:[t, ]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?"
)
_SPELLINGS = [
    re.compile(date + _TIME, re.ASCII | re.IGNORECASE)
    for date in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}",
        rf"(?P<one>\d\d?)([-/])(?P<other>\d\d?)\2{_YEAR}",
        rf"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- ]{_MONTH},?[- ]{_YEAR}",
        rf"{_MONTH} (?P<day>\d\d?)(?:st|nd|rd|th)?,? {_YEAR}",
    )
]
_EPOCH = datetime(1970, 1, 1)


def _match(cell: str) -> dict[str, str] | None:
    for spelling in _SPELLINGS:
        if found := spelling.fullmatch(cell):
            return found.groupdict("")
    return None


def looks_like_one(cell: str) -> bool:
    return _match(cell) is not None


def order_in(cells: list[str]) -> tuple[bool | None, str]:
    """Whether their days come first, if one shows that; and otherwise one whose order matters."""
    doubtful = ""
    for cell in cells:
        parts = _match(cell) if len(cell) > 2 and not cell[:3].isdecimal() else None
        if not parts or "one" not in parts:
            continue
        one, other = int(parts["one"]), int(parts["other"])
        if max(one, other) > 12:
            return one > 12, ""
        doubtful = doubtful or (cell if one != other else "")
    return None, doubtful


def milliseconds(cell: str, day_first: bool) -> float | None:
    if not (parts := _match(cell)):
        return None
    if "one" in parts:
        parts["day"], parts["month"] = (parts["one"], parts["other"])[:: 1 if day_first else -1]
    month = (
        _MONTHS.index(parts["name"].lower()) // 4 + 1 if "name" in parts else int(parts["month"])
    )
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:
        # As Excel reads them.
        year += 2000 if year < 30 else 1900
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].lower() == "pm")
    minute, second = int(parts["minute"] or 0), int(parts["second"] or 0)
    try:
        time = datetime(year, month, int(parts["day"]), hour, minute, second)
    except ValueError:
        return None
    zone = 60 * int(parts["hours"] or 0) + int(parts["minutes"] or 0)
    whole = (time - _EPOCH) / timedelta(milliseconds=1) + int(parts["fraction"].ljust(3, "0")[:3])
    return whole + 60_000 * (zone if parts["sign"] == "-" else -zone)

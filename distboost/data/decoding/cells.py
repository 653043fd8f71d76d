"""One Python object as the value of a feature. Unlike a cell of a file, it is read without regard to its neighbours."""

import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from distboost.data.sources.text_values import MISSING_NUMBERS

_MISSING = frozenset(MISSING_NUMBERS)
_BOOLEANS = {"false": 0.0, "true": 1.0}
_EPOCH, _EPOCH_IN_UTC = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_ISO_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_AMOUNT = r"(-?[0-9]{1,12}(?:\.[0-9]*)?)"  # pandas gives the days of a negative duration their own sign
_ISO_DURATION = re.compile(
    rf"(-?)P(?=.*[0-9])(?:{_AMOUNT}W)?(?:{_AMOUNT}D)?(?:T(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?"
)
_UNITS = ("weeks", "days", "hours", "minutes", "seconds")


def _number(cell: Any) -> float:
    if type(cell) in (float, int, bool):
        return float(cell)
    if (text := _text(cell)) is None:
        return math.nan
    if "_" in text:  # which only Python would take
        raise ValueError(text)
    return _BOOLEANS[text.lower()] if text.lower() in _BOOLEANS else float(text.replace("\u2212", "-"))


def _date(cell: Any) -> float:
    if type(cell) is date:
        cell = datetime.combine(cell, time())
    elif type(cell) is not datetime:
        if (text := _text(cell)) is None:
            return math.nan
        if not _ISO_DAY.match(text):  # Python would take 20240131 too
            raise ValueError(text)
        cell = datetime.fromisoformat(text)
    return (cell - (_EPOCH_IN_UTC if cell.tzinfo else _EPOCH)).total_seconds()


def _duration(cell: Any) -> float:
    if type(cell) is timedelta:
        return cell.total_seconds()
    if (text := _text(cell)) is None:
        return math.nan
    if not (found := _ISO_DURATION.fullmatch(text)):
        if text[2:3] != ":":
            raise ValueError(text)
        return _date(f"1970-01-01 {text}")
    sign, *amounts = found.groups("0")
    seconds = timedelta(**dict(zip(_UNITS, map(float, amounts), strict=True))).total_seconds()
    return -seconds if sign else seconds


def _text(cell: Any) -> str | None:
    """None for a missing value."""
    if type(cell) is str:
        return None if (text := cell.strip()) in _MISSING else text
    if cell is None or (type(cell) is float and math.isnan(cell)):
        return None
    raise ValueError(type(cell))


# By the feature's quantity. Dates and durations become seconds. Each raises one of UNREADABLE for any other cell.
CELL_READERS: dict[str, Callable[[Any], float]] = {"number": _number, "date": _date, "duration": _duration}
UNREADABLE = (ValueError, OverflowError)

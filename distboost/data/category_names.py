"""The spellings of one category, such as 3 and "3.0", which arise when a column's type differs between sources."""

import re
import unicodedata
from datetime import UTC, datetime, time
from decimal import Decimal

import numpy as np

_NUMBER = re.compile(r"[-+]?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})([eE][-+]?[0-9]{1,2})?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9].*)?")
_TIME_FRACTION = re.compile(r"([0-9]{2}:[0-9]{2}:[0-9]{2})(\.[0-9]*[1-9])?\.?0*")
_BOOLEANS = {"false": "0", "true": "1"}

# Matches most words and whole numbers, and only names that `canonical` leaves as they are. It is far quicker than that.
is_surely_canonical = re.compile(r"(?!(?i:true|false)\Z)[A-Za-z][ -~]*(?<! )|0|[1-9][0-9]{0,39}").fullmatch


def plain_name(name: str) -> str:
    """One spelling for what CSV writers spell in several ways: "3.0" is "3", and "TRUE" is "true"."""
    whole, point, fraction = name.partition(".")
    if point and whole.lstrip("-").isdecimal() and not fraction.strip("0"):
        return whole
    return name.lower() if name.lower() in _BOOLEANS else name


def canonical_text(name: str) -> str:
    """The name without the differences that reading a CSV file removes."""
    return plain_name(unicodedata.normalize("NFC", name.strip()))


def canonical_value(name: str) -> str | None:
    """One spelling of the number, boolean or date that a name stands for. None if it is a word."""
    if is_surely_canonical(name):
        return name if name.isdecimal() else None
    name = name.strip()
    if _NUMBER.fullmatch(name):
        return _canonical_number(Decimal(name))
    if _DATE.fullmatch(name):
        return _canonical_date(name)
    return _BOOLEANS.get(name.lower())


def canonical(name: str) -> str:
    if is_surely_canonical(name):
        return name
    if time_of_day := _TIME_FRACTION.fullmatch(name):  # Arrow writes as many decimals as the column's unit has
        return time_of_day.expand(r"\1\2")
    return canonical_value(name) or canonical_text(name)


def is_plain_value(name: str) -> bool:
    """Whether a program would write a value in this way. It would not write "007" or "1.10", so those are text."""
    return name.lower() in _BOOLEANS or plain_name(name) == canonical_value(name)


def number_of(name: str | int) -> float | None:
    value = canonical_value(str(name))
    return float(value) if value is not None and not _DATE.fullmatch(value) else None


def _canonical_number(number: Decimal) -> str:
    if number == number.to_integral_value():
        return str(int(number))
    value = float(number)
    # A float32 that was widened to float64 has digits that nobody wrote.
    if abs(value) < 2**24 and float(narrow := np.float32(value)) == value:
        return repr(float(str(narrow)))
    return repr(value)


def _canonical_date(name: str) -> str | None:
    try:
        moment = datetime.fromisoformat(name)
        moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return None
    return moment.date().isoformat() if moment.time() == time() else moment.isoformat(" ")

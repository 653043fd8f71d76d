"""Tables, which `parts.html` draws."""

from typing import Any, NamedTuple


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[Any]]
    text_columns: int = 1  # the first ones; the others hold numbers


def number_text(value: Any) -> str:
    """Four significant digits, or all those before the point. Anything that is no number is written as it is."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if value != value:
        return "n/a"
    return f"{value:,.0f}" if isinstance(value, int) or 1000 <= abs(value) < 1e12 else f"{value:#.4g}" if value else "0"

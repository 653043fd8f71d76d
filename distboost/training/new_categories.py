"""Saying which categories continued training adds to a model."""

from distboost.data.schema import Schema
from distboost.data.spec import listed, quoted
from distboost.errors import counted

_MOST_FEATURES_NAMED = 10


def new_categories(before: Schema, after: Schema) -> dict[str, list[str]]:
    """By feature. They come after the known ones, whose codes never change."""
    added = {index: names[len(before.categories.get(index, ())) :] for index, names in sorted(after.categories.items())}
    return {after.name(index): list(map(str, names)) for index, names in added.items() if names}


def describe_new_categories(by_feature: dict[str, list[str]]) -> str | None:
    if not by_feature:
        return None
    parts = [f"{len(names):,} in {quoted(feature)} ({listed(names)})" for feature, names in by_feature.items()]
    if (others := len(parts) - _MOST_FEATURES_NAMED) > 0:
        parts[_MOST_FEATURES_NAMED:] = [f"and others in {counted(others, 'more feature')}"]
    return f"These categories are new to the model, so only the new rounds know them: {'; '.join(parts)}."

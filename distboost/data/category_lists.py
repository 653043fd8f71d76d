"""What `get_categories` returns."""

from dataclasses import dataclass
from typing import Any

from distboost.data.schema import Schema


@dataclass(frozen=True)
class Categories:
    """The names of each feature's categories, in the order of their codes."""

    _schema: Schema

    def empty(self) -> bool:
        return not self._schema.categories

    def to_arrow(self) -> list[tuple[str, Any]]:
        """Each feature's name with an Arrow array, or with None if it has no named categories."""
        names = self._schema.feature_names or map(str, range(self._schema.feature_count))
        return [(name, self._levels(feature)) for feature, name in enumerate(names)]

    def _levels(self, feature: int) -> Any:
        import pyarrow as pa  # arrays need no pyarrow

        levels = self._schema.categories.get(feature)
        return pa.array(levels, self._schema.category_types.get(feature)) if levels else None

"""What the columns of a data set are. A model keeps this, so that later data is read the same way."""

from dataclasses import dataclass, field

Category = str | int
FEATURE_TYPES = ("float", "int", "i", "q", "c")


@dataclass(frozen=True)
class Schema:
    feature_count: int
    feature_names: tuple[str, ...] | None = None
    # XGBoost's letters: "float", "int", "i" (boolean), "q" or "c" (categorical). None means that all are numeric.
    feature_types: tuple[str, ...] | None = None
    # By feature index; a name's position is its code. A "c" feature without an entry arrives as codes already.
    categories: dict[int, tuple[Category, ...]] = field(default_factory=dict)
    label_names: tuple[str, ...] | None = None
    # The classes of a text label, by code. With two of them the positive one comes second.
    class_names: tuple[str, ...] | None = None
    # True if zeros were absent, and so missing, in the training rows.
    sparse: bool = False
    # The columns that held the base margin and the query id, if any did. Later data is looked at for them.
    margin_names: tuple[str, ...] | None = None
    query_names: tuple[str, ...] | None = None
    # The number that meant "missing" in training, beside NaN. Later data that names none of its own is read with it.
    missing: float | None = None
    # True if trees were grown on dense rows in which zeros were values. Only loading the rows shows it.
    dense_zeros: bool = False

    def is_categorical(self, feature: int) -> bool:
        return self.feature_types is not None and self.feature_types[feature] == "c"

    def mention(self, feature: int) -> str:
        """A feature as messages name it."""
        return repr(self.feature_names[feature]) if self.feature_names else str(feature)

"""Parsing parameters, in any of their aliases, into a checked, complete and immutable set."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from distboost.config import get_config
from distboost.errors import ParameterError, suggestion
from distboost.params.declarations import CANONICAL, DECLARATIONS, WITHOUT_EFFECT, ParamFields
from distboost.params.dependencies import conflicts, defaults_for, with_implications
from distboost.params.lightgbm import MAIN_NAMES, Translation
from distboost.params.value_types import BOOLEAN, feature_index, parse_value

GivenParams = Mapping[str, Any] | Iterable[tuple[str, Any]] | None


@dataclass(frozen=True, repr=False)
class Params(ParamFields):
    """Make one with `parse`, and change it with `updated`. A parameter that nothing uses holds its default."""

    # The values that were set. The defaults of the others must follow a later change of booster or objective.
    _given: dict[str, Any] | None = field(default=None, init=False, compare=False)

    @staticmethod
    def parse(given: "GivenParams | Params" = None, *, warn: bool = True) -> "Params":
        """Read a dict or a list of pairs, with any aliases. `warn=False` is for values that the user did not write."""
        return given if isinstance(given, Params) else Params().updated(given, warn=warn)

    def updated(self, given: "GivenParams | Params", *, warn: bool = True) -> "Params":
        """These parameters with some overridden. Only the new ones can cause a warning."""
        if isinstance(given, Params):
            given, warn = given.given(), False
        before = self.given()
        changes, notes = parse_given(given, before)
        if "tree_method" in changes and before.get("process_type") != "update":
            before.pop("updater", None)  # or the old grower would overrule the new method
        result, unused = _complete(before | changes)
        if warn and result.verbosity:
            for note in (*notes, *_warnings(changes, unused, result)):
                warnings.warn(note, stacklevel=3)
        return result

    def given(self) -> dict[str, Any]:
        """The values that were set rather than left to default, by canonical name."""
        return self._non_default() if self._given is None else dict(self._given)

    def stored(self) -> dict[str, Any]:
        """What a model file stores: the booster, the objective, and the learning parameters that are not at default."""
        values = {"booster": self.booster, "objective": self.objective} | self._non_default()
        return {name: _as_json(values[name]) for name in sorted(values) if DECLARATIONS[name].learning}

    def runtime(self) -> dict[str, Any]:
        """What `stored` leaves out: the values that cannot change the model."""
        return {name: getattr(self, name) for name, declared in DECLARATIONS.items() if not declared.learning}

    def monotone_signs(self, feature_names: Sequence[str] | None, feature_count: int) -> list[int]:
        signs = [0] * feature_count
        for feature, sign in self.monotone_constraints:
            signs[feature_index("monotone_constraints", feature, feature_names, feature_count)] = sign
        return signs

    def interaction_groups(self, feature_names: Sequence[str] | None, feature_count: int) -> list[list[int]]:
        return [
            sorted({feature_index("interaction_constraints", each, feature_names, feature_count) for each in group})
            for group in self.interaction_constraints
        ]

    def for_features(self, feature_names: Sequence[str] | None, feature_count: int) -> "Params":
        """Checked against the data, and with constraints by index, so that equal constraints give equal files."""
        if self.num_feature not in (0, feature_count):
            raise ParameterError(f"num_feature is {self.num_feature}, but the data has {feature_count} features.")
        signs = self.monotone_signs(feature_names, feature_count)
        constraints = {
            "monotone_constraints": [(feature, sign) for feature, sign in enumerate(signs) if sign],
            "interaction_constraints": sorted(self.interaction_groups(feature_names, feature_count)),
        }
        return self.updated(constraints, warn=False)

    def __repr__(self) -> str:
        return f"Params({', '.join(f'{name}={value!r}' for name, value in self._non_default().items())})"

    def _non_default(self) -> dict[str, Any]:
        values = vars(self)
        defaults = defaults_for(values) | {"objective": DECLARATIONS["objective"].default}
        return {name: values[name] for name, default in defaults.items() if values[name] != default}


def _complete(given: dict[str, Any]) -> tuple[Params, list[str]]:
    """The given values with defaults filled in, and the names of the given ones that are out of scope."""
    values = with_implications(given)
    defaults = defaults_for(values) | get_config()
    everything = SimpleNamespace(**defaults | values)
    unused = [name for name in values if not DECLARATIONS[name].scope.holds(everything)]
    # A learning rate schedule calls this every round, and a frozen class's __init__ would take most of the time.
    params = object.__new__(Params)
    vars(params).update(vars(everything), **{name: defaults[name] for name in unused}, _given=given)
    for conflict in conflicts(params):
        raise ParameterError(conflict)
    return params, unused


def _warnings(changes: Mapping[str, Any], unused: list[str], params: Params) -> Iterator[str]:
    """For the values just given that are ignored or that change others."""
    for name in unused:
        if name in changes:
            yield f"{name} is not used: it is for {DECLARATIONS[name].scope.description}."
    asked = changes.get("tree_method", params.tree_method)
    if "tree_method" not in unused and asked not in (params.tree_method, "gpu_hist"):
        yield f"tree_method={asked} is not used: updater={params.updater[0]} overrules it."
    if params.given().get("booster") != "dart" == params.booster and changes.keys() & {"rate_drop", "one_drop"}:
        yield "rate_drop and one_drop turn gbtree into dart, as in XGBoost 3.4. Set booster=dart to confirm it."


def _as_json(value: Any) -> Any:
    return [_as_json(item) for item in value] if isinstance(value, tuple) else value


def parse_given(given: GivenParams, earlier: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The values by canonical name, and the warnings. They will override `earlier`. One error has all the problems."""
    translation = Translation(_by_alias(given), earlier)
    by_alias, notes, errors = translation.values, translation.notes, translation.refused_values
    values: dict[str, Any] = {}
    if parse_value("silent", BOOLEAN, by_alias.pop("silent", False)):
        by_alias.setdefault("verbosity", 0)
    # As in XGBoost, the longer of two spellings wins.
    for spelling in sorted(by_alias.keys() & CANONICAL.keys(), key=lambda spelling: (-len(spelling), spelling)):
        name = CANONICAL[spelling]
        try:
            value = parse_value(spelling, DECLARATIONS[name].value_type, by_alias.pop(spelling))
        except ParameterError as error:
            errors.append(str(error))
            continue
        if values.setdefault(name, value) != value:
            notes.append(f"{spelling}={value} is not used: another spelling of it is given as {values[name]}.")
    unknown = []
    for spelling in by_alias:
        if spelling in WITHOUT_EFFECT:
            notes.append(f"{spelling} is not used: {WITHOUT_EFFECT[spelling]}.")
        else:
            unknown.append(f"Unknown parameter {spelling!r}.{suggestion(spelling, [*CANONICAL, *MAIN_NAMES])}")
    is_strict = values.get("validate_parameters", earlier.get("validate_parameters", True))
    (errors if is_strict else notes).extend(unknown + translation.refused_names)
    if errors:
        raise ParameterError(" ".join(errors))
    return values, notes


def as_pairs(given: GivenParams) -> list[tuple[str, Any]]:
    try:
        entries = given.items() if isinstance(given, Mapping) else given or ()
        return [(key.strip().replace(".", "_"), value) for key, value in entries]
    except (AttributeError, TypeError, ValueError):
        raise ParameterError(
            f"Parameters must be a dict or a list of (name, value) pairs, not a {type(given).__name__} like this one."
        ) from None


def _by_alias(given: GivenParams) -> dict[str, Any]:
    """None means unset. A repeated `eval_metric` accumulates. For any other repeated name the last value wins."""
    pairs = as_pairs(given)
    by_alias = {key: value for key, value in pairs if value is not None}
    if "eval_metric" in by_alias:
        value_type = DECLARATIONS["eval_metric"].value_type
        lists = [
            parse_value(key, value_type, value) for key, value in pairs if key == "eval_metric" and value is not None
        ]
        by_alias["eval_metric"] = list(dict.fromkeys(name for names in lists for name in names))
    return by_alias

"""A checked, complete and immutable set of parameters."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from distboost.config import get_config
from distboost.errors import ParameterError
from distboost.params.combinations import conflicts
from distboost.params.constraints import feature_index
from distboost.params.declarations import DECLARATIONS, Declared
from distboost.params.defaults import defaults_beside, with_implications
from distboost.params.spelling import GivenParams, read_given


@dataclass(frozen=True, repr=False)
class Params(Declared):
    """Make one with `parse`, and change it with `updated`. A parameter that nothing uses holds its default."""

    # What was asked for, before defaults: a later change of booster or objective must be able to move those.
    _given: dict[str, Any] | None = field(default=None, init=False, compare=False)

    @staticmethod
    def parse(given: "GivenParams | Params" = None, *, warn: bool = True) -> "Params":
        """Read a dict or a list of pairs, in any spelling. `warn=False` is for values that the user did not write."""
        return given if isinstance(given, Params) else Params().updated(given, warn=warn)

    def updated(self, given: "GivenParams | Params", *, warn: bool = True) -> "Params":
        """These parameters with some overridden. Only the new ones can cause a warning."""
        if isinstance(given, Params):
            given, warn = given.given(), False
        changes, notes = read_given(given, strict=self.validate_parameters)
        before = self.given()
        if "tree_method" in changes and before.get("process_type") != "update":
            before.pop("updater", None)  # or the old grower would overrule the new method
        result, unused = _complete(before | changes)
        if warn and result.verbosity:
            for note in (*notes, *_surprises(changes, unused, result)):
                warnings.warn(note, stacklevel=3)
        return result

    def given(self) -> dict[str, Any]:
        """The values that were set rather than left to default, by canonical name."""
        return self._unlike_default() if self._given is None else dict(self._given)

    def stored(self) -> dict[str, Any]:
        """The one form that a model file keeps: booster, objective and the learning parameters unlike their default."""
        values = {"booster": self.booster, "objective": self.objective} | self._unlike_default()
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
        """Checked against the data, and with constraints by index, so that every spelling gives the same file."""
        if self.num_feature not in (0, feature_count):
            raise ParameterError(f"num_feature is {self.num_feature}, but the data has {feature_count} features.")
        signs = self.monotone_signs(feature_names, feature_count)
        constraints = {
            "monotone_constraints": [(feature, sign) for feature, sign in enumerate(signs) if sign],
            "interaction_constraints": sorted(self.interaction_groups(feature_names, feature_count)),
        }
        return self.updated(constraints, warn=False)

    def __repr__(self) -> str:
        return f"Params({', '.join(f'{name}={value!r}' for name, value in self._unlike_default().items())})"

    def _unlike_default(self) -> dict[str, Any]:
        values = vars(self)
        defaults = defaults_beside(values) | {"objective": DECLARATIONS["objective"].default}
        return {name: values[name] for name, default in defaults.items() if values[name] != default}


def _complete(given: dict[str, Any]) -> tuple[Params, list[str]]:
    """The parameters that the given values stand for, and the names among those that nothing uses."""
    values = with_implications(given)
    defaults = defaults_beside(values) | get_config()
    everything = SimpleNamespace(**defaults | values)
    unused = [name for name in values if not DECLARATIONS[name].scope.holds(everything)]
    # A schedule comes here every round, and a frozen class's __init__ would take most of the time.
    params = object.__new__(Params)
    vars(params).update(vars(everything), **{name: defaults[name] for name in unused}, _given=given)
    for conflict in conflicts(params):
        raise ParameterError(conflict)
    return params, unused


def _surprises(changes: Mapping[str, Any], unused: list[str], params: Params) -> Iterator[str]:
    """Where the outcome differs from what was just asked for."""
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

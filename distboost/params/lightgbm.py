"""Rewriting LightGBM's parameters as ours."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

from distboost.errors import ParameterError
from distboost.params import lightgbm_names as names
from distboost.params.declarations import CANONICAL, DECLARATIONS
from distboost.params.value_types import BOOLEAN, FINITE, ValueType, choice, integer, list_of, parse_value

_Entry = TypeVar("_Entry")


def _by_spelling(table: Mapping[str, _Entry]) -> dict[str, _Entry]:
    return {spelling: entry for key, entry in table.items() for spelling in key.split()}


_SAME, _IGNORED, _REFUSED = _by_spelling(names.SAME), _by_spelling(names.IGNORED), _by_spelling(names.REFUSED)
_OBJECTIVES, _OTHER_OBJECTIVES = _by_spelling(names.OBJECTIVES), _by_spelling(names.OTHER_OBJECTIVES)
_METRICS, _OTHER_METRICS = _by_spelling(names.METRICS), _by_spelling(names.OTHER_METRICS)
_BOOSTERS, _OTHER_BOOSTERS = _by_spelling(names.BOOSTERS), _by_spelling(names.OTHER_BOOSTERS)
_SHARED_ALIASES = _by_spelling(names.SHARED_ALIASES)
_MAIN = _by_spelling({key: key.split()[0] for key in (*names.SAME, *names.CONVERTED, *names.IGNORED, *names.REFUSED)})
_ALSO_SETS = {"boosting": "booster", "metric": "eval_metric", "is_unbalance": "scale_pos_weight", "silent": "verbosity"}
_CONVERTIBLE = {*_MAIN, "eval_metric", "max_depth", "verbose", "verbosity"} - {"learning_rate"}
_CUTOFFS = list_of(integer(1), "a cutoff of at least 1, or a list of them")

MAIN_NAMES = tuple(dict.fromkeys(_MAIN.values()))


def parameter_of(spelling: str) -> str:
    """One name for all the spellings that set a parameter, LightGBM's among them."""
    main = _MAIN.get(spelling, spelling)
    return CANONICAL.get(spelling) or _SAME.get(spelling) or _ALSO_SETS.get(main, main)


def objective_of(name: Any) -> Any:
    """Our name for one of LightGBM's objectives. Anything else passes as it is."""
    return _OBJECTIVES.get(_word(name), name)


class Translation:
    """`given` is by spelling. `earlier` has the values, by canonical name, that these are to be laid over."""

    def __init__(self, given: Mapping[str, Any], earlier: Mapping[str, Any]) -> None:
        self.values = dict(given)  # by our spellings, with the names that neither library knows
        self.notes: list[str] = []
        self.refused_names: list[str] = []
        self.refused_values: list[str] = []
        self._earlier = earlier
        if _CONVERTIBLE.isdisjoint(given):  # as in each round of a schedule of the learning rate
            return
        self._spelled = self._take_spellings()  # by LightGBM's main name, the spelling that was used
        if self._spelled or _word(self.values.get("objective")) in _OBJECTIVES:
            self._refuse_shared_aliases()
        self._convert_objective()
        self._convert_metrics()
        self._convert_growth()
        self._convert_bagging()
        self._convert_booster()
        self._convert_verbosity()
        self._advise()

    def _take_spellings(self) -> dict[str, str]:
        """Leave one value for each parameter. As in LightGBM its main name wins, and then ours."""
        spelled = {}
        theirs = sorted(
            self.values.keys() & _MAIN.keys() - CANONICAL.keys(), key=lambda name: (_MAIN[name] != name, name)
        )
        for spelling in theirs:
            main, target = _MAIN[spelling], _SAME.get(spelling)
            value = self.values.pop(spelling)
            rivals = [name for name in self.values if name == main or (target and CANONICAL.get(name) == target)]
            if target == "reg_alpha" and self._has_level():
                rivals = [name for name in rivals if name != "alpha"]
            if rivals and spelling != main:
                self._overruled(spelling, value, self.values[rivals[0]])
                continue
            for name in rivals:
                self._overruled(name, self.values.pop(name), value)
            if target and target != "objective":
                value = self._parse(spelling, DECLARATIONS[target].value_type, value)
            if value is not None:
                self.values[target or main], spelled[main] = value, spelling
        return spelled

    def _refuse_shared_aliases(self) -> None:
        for spelling in sorted(self.values.keys() & _SHARED_ALIASES.keys()):
            advice = _REFUSED[_SHARED_ALIASES[spelling]]
            if _as_number(self.values.pop(spelling)) not in advice.off:
                self.refused_names.append(f"{spelling} is not a parameter here: {advice.text}.")

    def _overruled(self, spelling: str, value: Any, winner: Any) -> None:
        if _as_number(value) != _as_number(winner):
            self.notes.append(f"{spelling}={value} is not used: another spelling of it is given as {winner}.")

    def _has_level(self) -> bool:
        """Whether `alpha` is LightGBM's, rather than XGBoost's L1 penalty."""
        objectives = (_word(value) for name, value in self.values.items() if _SAME.get(name) == "objective")
        return "quantile" in objectives or _word(self.values.get("metric")) == "quantile"

    def _convert_objective(self) -> None:
        word = _word(self.values.get("objective"))
        if self._has_level():
            if "alpha" in self.values:
                levels = self._parse("alpha", DECLARATIONS["quantile_alpha"].value_type, self.values.pop("alpha"))
                self._set("alpha", "quantile_alpha", levels or ())
            self._imply(quantile_alpha=0.9)
        elif word in _OBJECTIVES and "alpha" in self.values:
            self.notes.append("alpha is the L1 penalty here, unlike in LightGBM. Write reg_alpha to confirm it.")
        if word in _OBJECTIVES:
            self.values["objective"] = _OBJECTIVES[word]
        elif word in _OTHER_OBJECTIVES:
            self.refused_values.append(f"objective={word} is LightGBM's: {_OTHER_OBJECTIVES[word]}.")
            del self.values["objective"]
        objective = str(self._current("objective"))
        if self._pop("is_unbalance", BOOLEAN):
            if objective.startswith("reg:") and objective != "reg:logistic":
                self._unused("is_unbalance", "it is for binary classification")
            else:
                self._set("is_unbalance", "scale_pos_weight", "auto")
        if (step := self._pop("poisson_max_delta_step", FINITE)) is not None:
            if objective == "count:poisson":
                self._set("poisson_max_delta_step", "max_delta_step", step)
            else:
                self._unused("poisson_max_delta_step", "it is for count:poisson")
        if "lambdarank_norm" in self._spelled:  # LightGBM has one switch for both
            self._imply(lambdarank_score_normalization=self.values["lambdarank_normalization"])

    def _convert_metrics(self) -> None:
        value_type = DECLARATIONS["eval_metric"].value_type
        theirs = [_word(name) for name in self._pop("metric", value_type) or ()]
        cutoffs, first_only = self._pop("eval_at", _CUTOFFS), self._pop("first_metric_only", BOOLEAN)
        if not set(theirs).isdisjoint(names.NO_METRIC):
            self.values["disable_default_eval_metric"] = True
        ours = list(self.values.get("eval_metric", ()))
        if cutoffs and not (theirs or ours) and str(self._current("objective")).startswith("rank:"):
            theirs = ["ndcg"]
        metrics = []
        for name in (name for name in (*theirs, *ours) if name not in names.NO_METRIC):
            metric = self._metric(name)
            # Without cutoffs, XGBoost's metric has all rows, and LightGBM's the top 1 to 5.
            if metric in ("ndcg", "map") and (cutoffs or name in theirs):
                metrics += [f"{metric}@{cutoff}" for cutoff in cutoffs or range(1, 6)]
            else:
                metrics.append(metric)
        if cutoffs and not any(name.startswith(("ndcg@", "map@")) for name in metrics):
            self._unused("eval_at", "it is for the ndcg and map metrics")
        if metrics := list(dict.fromkeys(metrics)):
            self.values["eval_metric"] = metrics[1:] + metrics[:1] if first_only else metrics

    def _metric(self, name: str) -> str:
        if name in _OTHER_METRICS:
            self.refused_values.append(f"The metric {name} is LightGBM's: {_OTHER_METRICS[name]}.")
        if name not in _METRICS:
            return name
        ours, difference = _METRICS[name]
        if difference:
            self.notes.append(f"The metric {name} is reported as {ours}, which is {difference}.")
        return f"{ours}@{self._current('tweedie_variance_power') or 1.5}" if name == "tweedie" else ours

    def _convert_growth(self) -> None:
        """LightGBM's trees grow leaf by leaf, to 31 leaves and to any depth."""
        if unlimited := _is_negative(self.values.get("max_depth")):
            self.values["max_depth"] = 0
        if unlimited or "num_leaves" in self._spelled:
            self._imply(grow_policy="lossguide", max_depth=0, max_leaves=31)

    def _convert_bagging(self) -> None:
        period = self._pop("bagging_freq", integer(-(2**31)))
        if _as_number(self._current("subsample")) in (None, 1):
            return
        if period is None and "bagging_fraction" in self._spelled:
            del self.values["subsample"]
            self._unused("bagging_fraction", "as in LightGBM, it needs bagging_freq=1")
        elif period is not None and period <= 0:
            self.values["subsample"] = 1
            self.notes.append(
                f"{self._spelled['bagging_freq']}={period} turns the sampling of rows off, as in LightGBM."
            )
        elif period is not None and period > 1:
            self.notes.append(f"{self._spelled['bagging_freq']}={period} is read as 1: each tree samples its own rows.")

    def _convert_booster(self) -> None:
        word = _word(self.values.get("boosting"))
        if word in _OTHER_BOOSTERS:
            self.refused_values.append(f"{self._spelled['boosting']}={word} is LightGBM's: {_OTHER_BOOSTERS[word]}.")
            del self.values["boosting"]
        elif booster := self._pop("boosting", choice("gbdt", "dart", old={"gbrt": "gbdt"})):
            self._set("boosting", "booster", _BOOSTERS[booster])
        uniform, as_xgboost = self._pop("uniform_drop", BOOLEAN), self._pop("xgboost_dart_mode", BOOLEAN)
        if _word(self._current("booster")) != "dart":
            for name in sorted(self._spelled.keys() & {"drop_rate", "uniform_drop", "xgboost_dart_mode"}):
                self._unused(name, "it is for boosting=dart")
            if "drop_rate" in self._spelled:
                del self.values["rate_drop"]  # which would turn dropout on
            return
        if uniform is not None:
            self._set("uniform_drop", "sample_type", "uniform" if uniform else "weighted")
        if word == "dart":  # XGBoost's defaults would drop nothing
            self._imply(rate_drop=0.1, skip_drop=0.5, sample_type="weighted")
        if as_xgboost is False or (word == "dart" and not as_xgboost):
            self.notes.append("DART weights its trees as with xgboost_dart_mode=true. Set that to confirm it.")

    def _convert_verbosity(self) -> None:
        """Other levels, and `verbose` with any other value, have meanings in XGBoost."""
        if _is_negative(self.values.get("verbosity")):
            self.values["verbosity"] = 0
        if _is_negative(self.values.get("verbose")):
            del self.values["verbose"]
            self.values.setdefault("verbosity", 0)

    def _advise(self) -> None:
        for main, spelling in self._spelled.items():
            if advice := _IGNORED.get(main) or _REFUSED.get(main):
                if _as_number(self.values.pop(main)) in (*advice.off, ""):
                    continue
                if main in _IGNORED:
                    self._unused(main, advice.text)
                else:
                    self.refused_names.append(f"{spelling} is LightGBM's: {advice.text}.")

    def _parse(self, spelling: str, value_type: ValueType, value: Any) -> Any:
        """None if it is invalid."""
        try:
            return parse_value(spelling, value_type, value)
        except ParameterError as error:
            self.refused_values.append(str(error))
            return None

    def _pop(self, main: str, value_type: ValueType) -> Any:
        return self._parse(self._spelled[main], value_type, self.values.pop(main)) if main in self._spelled else None

    def _current(self, name: str) -> Any:
        return self.values.get(name, self._earlier.get(name))

    def _set(self, main: str, name: str, value: Any) -> None:
        """Our own parameter wins, if it is given too."""
        if _as_number(self.values.setdefault(name, value)) != _as_number(value):
            self._unused(main, f"{name} is given as {self.values[name]}")

    def _imply(self, **values: Any) -> None:
        self.values |= {name: value for name, value in values.items() if self._current(name) is None}

    def _unused(self, main: str, reason: str) -> None:
        self.notes.append(f"{self._spelled.get(main, main)} is not used: {reason}.")


def _word(value: Any) -> str:
    """LightGBM reads names in any letter case."""
    return value.strip().lower() if isinstance(value, str) else ""


def _as_number(value: Any) -> float | str | None:
    """For comparing values that may be text. Anything but a number or a boolean becomes text."""
    text = str(value).strip().lower()
    with suppress(ValueError):
        return float({"true": "1", "false": "0"}.get(text, text))
    return None if value is None else text


def _is_negative(value: Any) -> bool:
    return isinstance(number := _as_number(value), float) and number < 0 and number.is_integer()

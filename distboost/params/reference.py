"""Prints docs/parameters.md: `python -m distboost.params.reference > docs/parameters.md`."""

from collections.abc import Iterator
from typing import Any

from distboost.params import lightgbm_names
from distboost.params.declarations import DECLARATIONS, WITHOUT_EFFECT, Declaration

_INTRODUCTION = """\
# Parameters

<!-- Generated: python -m distboost.params.reference > docs/parameters.md -->

The names, defaults and meanings are XGBoost's. Give them as a dict, as a list of `(name, value)` pairs, or with
`-p name=value` on the command line.

- A value may also be text (`"3"`, `"[0.1, 0.9]"`) or a numpy scalar. `None` leaves a parameter unset.
- A dot can replace an underscore, as in `max.depth`. If you give two names of one parameter, the longer name is used.
- In a list of pairs, `eval_metric` may be repeated.
- An unknown name, a value out of range or an unsupported combination is an error before any data is read. One error
  lists all the unknown names.
- [LightGBM's names](#lightgbms-names) are accepted where they mean the same.
- A parameter that the chosen booster, method or objective does not use is ignored, with one warning.
- A model file stores the learning parameters, and training from `xgb_model` uses them unless they are overridden.
"""


def page() -> str:
    return "\n".join([_INTRODUCTION, *_tables(), *_without_effect(), *_lightgbm()]) + "\n"


def _tables() -> Iterator[str]:
    sections: dict[str, list[str]] = {}
    for name, declared in DECLARATIONS.items():
        sections.setdefault(declared.scope.section, []).append(_row(name, declared))
    for title, rows in sections.items():
        yield from (f"## {title}", "", "| Name | Default | Values | Meaning |", "|---|---|---|---|", *rows, "")


def _row(name: str, declared: Declaration) -> str:
    names = ", ".join(f"`{spelling}`" for spelling in (name, *declared.aliases))
    notes = [declared.meaning]
    if declared.scope.section.lower() != f"for {declared.scope.description}".lower():
        notes.append(f"Applies to {declared.scope.description}.")
    if not declared.learning:
        notes.append("Not stored in the model.")
    return f"| {names} | {_shown(declared.default)} | {declared.value_type.description} | {' '.join(notes)} |"


def _shown(default: Any) -> str:
    if isinstance(default, tuple):
        return ", ".join(default)
    return "" if default is None else str(default).lower().removesuffix(".0")


def _without_effect() -> Iterator[str]:
    yield from ("## Names that are ignored, with a warning", "", "| Names | Why |", "|---|---|")
    for reason in dict.fromkeys(WITHOUT_EFFECT.values()):
        names = ", ".join(f"`{name}`" for name, why in WITHOUT_EFFECT.items() if why == reason)
        yield f"| {names} | {reason} |"


def _lightgbm() -> Iterator[str]:
    names = lightgbm_names
    yield from ("", "## LightGBM's names", "", "[Coming from LightGBM](from-lightgbm.md) explains the differences.")
    yield from _grouped("Accepted parameters", "Meaning", _as_code(names.SAME) | names.CONVERTED)
    yield from _grouped("Ignored parameters, with a warning", "Why", _advice(names.IGNORED))
    yield from _grouped("Refused parameters", "What to do", _advice(names.REFUSED))
    metrics = {
        key: f"`{name}`" + f", which is {difference}. You get a warning" * bool(difference)
        for key, (name, difference) in names.METRICS.items()
    }
    for title, same, others in (
        ("Objectives", _as_code(names.OBJECTIVES), names.OTHER_OBJECTIVES),
        ("Values of boosting", _as_code(names.BOOSTERS), names.OTHER_BOOSTERS),
        ("Metrics", metrics, names.OTHER_METRICS),
    ):
        yield from _grouped(title, "Meaning", same | {key: f"Refused: {why}" for key, why in others.items()})


def _as_code(table: dict[str, str]) -> dict[str, str]:
    return {key: f"`{name}`" for key, name in table.items()}


def _advice(table: dict[str, lightgbm_names.Advice]) -> dict[str, str]:
    def allowed(off: tuple[object, ...]) -> str:
        return f". Accepted if it is {' or '.join(map(_shown, off))}" if off else ""

    return {key: advice.text + allowed(advice.off) for key, advice in table.items()}


def _grouped(title: str, heading: str, rows: dict[str, str]) -> Iterator[str]:
    """One row for each text. Aliases are in brackets."""
    yield from ("", f"### {title}", "", f"| LightGBM | {heading} |", "|---|---|")
    for text in dict.fromkeys(rows.values()):
        spellings = ([f"`{name}`" for name in key.split()] for key, each in rows.items() if each == text)
        cells = (f"{main} ({', '.join(aliases)})" if aliases else main for main, *aliases in spellings)
        yield f"| {', '.join(cells)} | {text} |"


if __name__ == "__main__":
    print(page(), end="")

"""One self-contained HTML page about a model, with inline SVG charts. The template escapes every value."""

from typing import TYPE_CHECKING

import jinja2

from distboost.booster import Booster
from distboost.model.importance import importances
from distboost.model.model import Model
from distboost.plotting import curves_by_metric, describe_tree, rank_scores
from distboost.report.charts import Chart, Guide, Series, make_chart
from distboost.report.model_info import model_info, overview
from distboost.report.tables import number_text
from distboost.report.trials_section import trials_section
from distboost.training.records import read_later_history, read_trials
from distboost.version import __version__

if TYPE_CHECKING:
    from distboost.report.data_section import DataSection

SHOWN_FEATURES = 50
SHOWN_DEPTH = 10

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("distboost", "report"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters["number"] = number_text


def render(model: Model, checksum: str, title: str, data: "DataSection | None" = None) -> str:
    info = model_info(model, checksum)
    trials = read_trials(model)
    ranked = rank_scores(importances(model, "weight" if model.is_linear else "total_gain"))
    sizes = [abs(score) for _, score in ranked]
    return _TEMPLATES.get_template("page.html").render(
        title=title,
        version=__version__,
        overview=overview(info),
        params=info["params"],
        data=data,
        trials=trials and trials_section(trials),
        charts=_learning_curves(model, info["best_iteration"]),
        is_linear=model.is_linear,
        importances=ranked[:SHOWN_FEATURES],
        total_score=sum(sizes) or 1,
        largest_score=max(sizes, default=0) or 1,
        splits=importances(model, "weight"),
        hidden_features=len(ranked[SHOWN_FEATURES:]),
        nodes=describe_tree(model, 0, SHOWN_DEPTH) if model.trees else [],
    )


def _learning_curves(model: Model, best_iteration: int | None) -> list[Chart | None]:
    best = None if best_iteration is None else Guide(f"best round ({best_iteration + 1:,})", x=best_iteration + 1)
    note = f"The model ends at round {model.rounds:,}. Early stopping dropped the later ones."
    return [
        make_chart(
            metric,
            [Series(name, *curve, color) for color, (name, curve) in enumerate(curves.items())],
            "rounds",
            guide=best,
            x_step=1,
            note=note if read_later_history(model) else "",
        )
        for metric, curves in curves_by_metric(Booster.from_model(model)).items()
    ]

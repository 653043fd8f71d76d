"""One self-contained HTML page about a model. The template escapes every value, so that names stay text."""

from importlib import resources
from typing import Any

import jinja2

from distboost.booster import Booster
from distboost.model.importance import importances
from distboost.model.model import Model
from distboost.plotting.charts import curves_by_metric, rank_scores
from distboost.plotting.outline import outline
from distboost.report.chart import chart_of
from distboost.report.facts import facts_of, overview
from distboost.version import __version__

SHOWN_FEATURES = 50
SHOWN_DEPTH = 10


def render(model: Model, checksum: str, title: str) -> str:
    facts = facts_of(model, checksum)
    curves = curves_by_metric(Booster.from_model(model))
    ranked = _importances(model)
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    options: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True, "undefined": jinja2.StrictUndefined}
    return jinja2.Template(template, autoescape=True, **options).render(
        title=title,
        version=__version__,
        overview=overview(facts),
        params=facts["params"],
        best_round=None if facts["best_iteration"] is None else facts["best_iteration"] + 1,
        charts={metric: chart for metric, each in curves.items() if (chart := chart_of(each))},
        is_linear=model.is_linear,
        importances=ranked[:SHOWN_FEATURES],
        hidden_features=len(ranked[SHOWN_FEATURES:]),
        nodes=outline(model, 0, SHOWN_DEPTH) if model.trees else [],
    )


def _importances(model: Model) -> list[dict[str, Any]]:
    ranked = rank_scores(importances(model, "weight" if model.is_linear else "total_gain"))
    splits = {} if model.is_linear else importances(model, "weight")
    total = sum(abs(score) for _, score in ranked) or 1
    largest = max((abs(score) for _, score in ranked), default=0) or 1
    return [
        {"name": name, "score": score, "share": score / total, "bar": abs(score) / largest, "splits": splits.get(name)}
        for name, score in ranked
    ]

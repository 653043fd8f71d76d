"""From an `Assessment` to the tables and charts that `data_section.html` shows."""

from typing import NamedTuple

import numpy as np

from distboost.metrics.confusion import ClassCounts
from distboost.report.assessment import Assessment
from distboost.report.charts import Chart, Guide, Series, make_chart
from distboost.report.class_curves import ClassCurves
from distboost.report.residuals import LEVELS, Residuals
from distboost.report.shap_summary import ShapSummary, shap_summaries
from distboost.report.tables import Table, number_text
from distboost.scoring.scorer import class_names, is_classifier, is_multiclass, output_names
from distboost.scoring.scores import segment_names

SHOWN_MATRIX_CLASSES = 30
_DOTS = 1000


class Confusion(NamedTuple):
    label: str  # if the model has several
    classes: list[str]
    weights: list[list[float]]
    shares: list[list[float]]  # of each actual class


class DataSection(NamedTuple):
    name: str
    found: Assessment
    output_names: list[str]  # empty text if there is only one
    metrics: Table
    confusions: list[Confusion]
    classes: Table | None
    thresholds: Table | None
    lacks_curves: bool
    class_charts: list[Chart | None]
    residual_charts: list[Chart | None]
    segments: Table | None
    shap: dict[int, ShapSummary]


def data_section(name: str, found: Assessment) -> DataSection:
    model, curves = found.model, found.curves
    names = output_names(model, model.outputs) if model.outputs > 1 else [""]
    return DataSection(
        *(name, found, names, _metrics_table(found), _confusions(found, names)),
        classes=_classes_table(found, names) if curves and model.outputs > 1 else None,
        thresholds=_thresholds_table(curves[0]) if curves and model.outputs == 1 else None,
        lacks_curves=is_classifier(model) and not curves,
        class_charts=_class_charts({names[output]: each for output, each in curves.items()}) if curves else [],
        residual_charts=[
            chart
            for output, each in found.residuals.items()
            for chart in _residual_charts(found, output, each, names[output])
        ],
        segments=_segments_table(found) if found.segments else None,
        shap=shap_summaries(model, found.sample, found.outputs),
    )


def _metrics_table(found: Assessment) -> Table:
    if not (constant := found.constant_scores):
        return Table(["Metric", "Model"], [list(each) for each in found.scores.items()])
    rows = [[name, value, constant.get(name, "")] for name, value in found.scores.items()]
    return Table(["Metric", "Model", "Base score alone"], rows)


def _segments_table(found: Assessment) -> Table:
    columns = list(found.segments[0].values)
    rows = [[*segment_names(each.values), each.rows, *each.scores.values()] for each in found.segments]
    rows.append([*["(all)"] * len(columns), found.rows, *found.scores.values()])
    return Table([*columns, "Rows", *found.scores], rows, len(columns))


def _confusions(found: Assessment, names: list[str]) -> list[Confusion]:
    confusions = []
    for output, matrix in enumerate(found.confusion[: len(found.outputs)]):
        if len(matrix) <= SHOWN_MATRIX_CLASSES:
            shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), np.finfo(float).tiny)
            weights = matrix.round().astype(int) if matrix.max() >= 1000 or not (matrix % 1).any() else matrix
            label = "" if is_multiclass(found.model) else names[output]
            confusions.append(
                Confusion(label, class_names(found.model)[: len(matrix)], weights.tolist(), shares.tolist())
            )
    return confusions


def _classes_table(found: Assessment, names: list[str]) -> Table:
    rows = []
    for output, curves in found.curves.items():
        rows.append([names[output], f"{curves.share:.1%}", curves.auc, curves.aucpr])
        if found.confusion.size:
            matrix, code = (0, output) if is_multiclass(found.model) else (output, 1)
            counts = ClassCounts.of(found.confusion[matrix])
            rows[-1] += [counts.precision()[code], counts.recall()[code], counts.f1()[code]]
    return Table(["Class", "Share", "auc", "aucpr", "precision", "recall", "f1"][: len(rows[0])], rows)


def _thresholds_table(curves: ClassCurves) -> Table:
    values, flagged, _, counts = curves.choices
    columns = values, flagged, counts.precision(), counts.recall(), counts.f1()
    rows = [[f"{value:.3g}", f"{share:.1%}", *rest] for value, share, *rest in zip(*columns, strict=True) if share]
    return Table(["Probability above", "Rows", "precision", "recall", "f1"], rows)


def _class_charts(by_name: dict[str, ClassCurves]) -> list[Chart | None]:
    roc, precision_recall, calibration = [], [], []
    for color, (name, curves) in enumerate(by_name.items()):
        counts, some = curves.points.counts, curves.points.flagged > 0
        roc.append(Series(name or f"auc {curves.auc:.4g}", curves.points.false_positive_rate, counts.recall(), color))
        precision_recall.append(
            Series(name or f"aucpr {curves.aucpr:.4g}", counts.recall()[some], counts.precision()[some], color)
        )
        calibration.append(Series(name, curves.calibration[0], curves.calibration[1], color, "marked"))
    chance = Guide("chance", y=curves.share) if len(by_name) == 1 else None
    return [
        make_chart("ROC curve", roc, "false positive rate", "recall", guide=Guide("chance")),
        make_chart("Precision-recall curve", precision_recall, "recall", "precision", guide=chance, y_range=(0, 1)),
        make_chart(
            *("Calibration", calibration, "mean predicted probability", "actual share"),
            guide=Guide("perfect"),
            y_range=[0],
            note="A point is a bin of rows with similar probabilities. Below the dashes, they are too high.",
        ),
    ]


def _residual_charts(found: Assessment, output: int, residuals: Residuals, name: str) -> list[Chart | None]:
    sample, of = found.sample, f": {name}" * bool(name)
    rows = np.linspace(0, len(sample.weights) - 1, min(len(sample.weights), _DOTS)).round().astype(int)
    predicted, actual = sample.predictions[rows, output], sample.labels[rows, output % sample.labels.shape[1]]
    dots = f"{len(rows):,} sampled rows" if len(rows) < found.rows else "rows"
    low, median, high = (Series("", residuals.predictions, each, 1, "thin") for each in residuals.by_prediction.T)
    bands = [
        median._replace(name="median", style="line"),
        low._replace(name=f"{LEVELS[0]:.0%} and {LEVELS[-1]:.0%} quantiles"),
        high,
    ]
    outline = Series("", residuals.edges.repeat(2), np.pad(100 * residuals.shares.repeat(2), 1), style="area")
    first, middle, last = (number_text(float(value)) for value in residuals.quantiles)
    return [
        make_chart(
            *(f"Label and prediction{of}", [Series(dots, predicted, actual, style="cloud")], "prediction", "label"),
            guide=Guide("perfect"),
        ),
        make_chart(
            *(f"Residuals by prediction{of}", [Series("", predicted, actual - predicted, style="cloud"), *bands]),
            *("prediction", "label minus prediction"),
            guide=Guide("", y=0),
            note="The lines are of all rows. Where the median is above zero, the model predicts too little.",
        ),
        make_chart(
            *(f"Histogram of residuals{of}", [outline], "label minus prediction", "% of rows"),
            guide=Guide("", x=0),
            note=f"The median is {middle}, and {LEVELS[-1] - LEVELS[0]:.0%} lie between {first} and {last}. "
            f"The chart holds {residuals.shares.sum():.0%} of the rows.",
        ),
    ]

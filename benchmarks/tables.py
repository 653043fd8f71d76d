"""Results as Markdown."""

from statistics import geometric_mean

from benchmarks.libraries import OURS
from benchmarks.results import speedups

_COLUMNS = {
    "binning": ("Binning, s", "{:.2f}"),
    "boosting": ("Boosting, s", "{:.2f}"),
    "seconds": ("Total, s", "{:.2f}"),
    "over_threads": ("Over threads", "{:+.0%}"),
    "memory_mb": ("Peak memory, MB", "{:,.0f}"),
    "bytes_per_cell": ("Bytes a cell", "{:.2f}"),
    "loss": ("Test loss", "{:.5f}"),
    "leaves": ("Leaves a tree", "{:.0f}"),
    "driver_kb": ("Through the driver, kB a round", "{:,.1f}"),
    "peers_kb": ("Among workers, kB a round", "{:,.0f}"),
    "driver_ms": ("Driver's CPU, ms a round", "{:.2f}"),
    "ns": ("ns an update", "{:.3f}"),
    "cycles": ("Cycles an update", "{:.2f}"),
    "runs": ("Runs", "{}"),
}


def markdown(results):
    setup = results.setup
    lines = [
        "# Benchmark results",
        "",
        f"{setup['threads']} cores of {setup['processor']}. Rows are {setup['scale']:g} times those in the titles. "
        "Figures are medians over the runs.",
        ", ".join(f"{name} {number}" for name, number in results.versions.items()) + ".",
    ]
    for suite, cases in results.medians().items():
        lines += ["", f"## {suite}", "", *_summary(cases), *_details(cases)]
    return "\n".join(lines) + "\n"


def describe(measures):
    return "; ".join(
        f"{title}: {form.format(measures[key])}" for key, (title, form) in _COLUMNS.items() if key in measures
    )


def _summary(cases):
    ratios = [speedups(cases, "seconds"), speedups(cases, "boosting")]
    if not ratios[0]:
        return []
    rows = [[title, *(_times(ratio.get(title)) for ratio in ratios), _loss_gap(cases[title])] for title in ratios[0]]
    if len(rows) > 1:
        rows.append(["**Geometric mean**", *(_times(ratio and geometric_mean(ratio.values())) for ratio in ratios), ""])
    return [
        *_table(["Case", "Speed-up on the fastest peer", "Boosting alone", "Test loss over XGBoost's"], rows, 1),
        "",
    ]


def _times(ratio):
    return f"{ratio:.2f}x" if ratio else ""


def _loss_gap(contenders):
    ours, theirs = (contenders.get(name, {}).get("loss") for name in (OURS, "xgboost"))
    return f"{ours / theirs - 1:+.2%}" if ours and theirs else ""


def _details(cases):
    entries = []
    for title, contenders in cases.items():
        for name, measures in contenders.items():
            if "threads" in contenders:
                measures = measures | {"over_threads": measures["seconds"] / contenders["threads"]["seconds"] - 1}
            entries.append((title, name, measures))
    columns = {key: column for key, column in _COLUMNS.items() if any(key in measures for *_, measures in entries)}
    rows = [
        [title, name, *(form.format(measures[key]) if key in measures else "" for key, (_, form) in columns.items())]
        for title, name, measures in entries
    ]
    return _table(["Case", "Contender", *(title for title, _ in columns.values())], rows, 2)


def _table(header, rows, text_columns):
    rule = ["---"] * text_columns + ["---:"] * (len(header) - text_columns)
    return ["| " + " | ".join(cells) + " |" for cells in (header, rule, *rows)]

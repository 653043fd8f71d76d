"""Results as Markdown."""

from statistics import geometric_mean

from benchmarks.libraries import OURS
from benchmarks.results import speedups

_COLUMNS = {
    "binning": ("Binning, s", "{:.3f}"),
    "boosting": ("Boosting, s", "{:.3f}"),
    "seconds": ("Total, s", "{:.3f}"),
    "row_us": ("Microseconds a row", "{:.1f}"),
    "memory_mb": ("Peak memory, MB", "{:,.0f}"),
    "limit_mb": ("Limit, MB", "{:,.0f}"),
    "read_gb": ("Read from disk, GB", "{:.1f}"),
    "model_crc": ("Model's CRC-32", "{:.0f}"),
    "load_average": ("Load average", "{:.1f}"),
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
        f"{setup['processor']}, cores used: {setup['threads']}. Rows are {setup['scale']:g} times those in the titles. "
        f"The seed is {setup['seed']}. Figures are medians over the runs.",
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
    columns = {
        "Speed-up on the fastest peer": _speedups(cases, "seconds"),
        "Boosting alone": _speedups(cases, "boosting"),
        "Test loss over XGBoost's": _loss_gaps(cases),
        "Leaves a tree": _leaves(cases, OURS),
        "XGBoost's": _leaves(cases, "xgboost"),
    }
    columns = {header: cells for header, cells in columns.items() if cells}
    titles = dict.fromkeys(title for cells in columns.values() for title in cells)
    rows = [[title, *(cells.get(title, "") for cells in columns.values())] for title in titles]
    return [*_table(["Case", *columns], rows, 1), ""] if rows else []


def _speedups(cases, measure):
    ratios = speedups(cases, measure)
    if len(ratios) > 1:
        ratios |= {"**Geometric mean**": geometric_mean(ratios.values()), "**Worst**": min(ratios.values())}
    return {title: f"{ratio:.2f}x" for title, ratio in ratios.items()}


def _loss_gaps(cases):
    losses = {title: [found.get(name, {}).get("loss") for name in (OURS, "xgboost")] for title, found in cases.items()}
    gaps = {title: ours / theirs for title, (ours, theirs) in losses.items() if ours and theirs}
    if len(gaps) > 1:
        gaps |= {"**Geometric mean**": geometric_mean(gaps.values()), "**Worst**": max(gaps.values())}
    return {title: f"{gap - 1:+.2%}" for title, gap in gaps.items()}


def _leaves(cases, name):
    compared = {title: found[name] for title, found in cases.items() if {OURS, "xgboost"} <= found.keys()}
    return {title: f"{measures['leaves']:.0f}" for title, measures in compared.items() if "leaves" in measures}


def _details(cases):
    entries = [(title, name, measures) for title, found in cases.items() for name, measures in found.items()]
    columns = {key: column for key, column in _COLUMNS.items() if any(key in measures for *_, measures in entries)}
    rows = [
        [title, name, *(form.format(measures[key]) if key in measures else "" for key, (_, form) in columns.items())]
        for title, name, measures in entries
    ]
    return _table(["Case", "Contender", *(title for title, _ in columns.values())], rows, 2)


def _table(header, rows, text_columns):
    rule = ["---"] * text_columns + ["---:"] * (len(header) - text_columns)
    return ["| " + " | ".join(cells) + " |" for cells in (header, rule, *rows)]

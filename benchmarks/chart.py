"""The training suite as a bar chart."""

from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

from benchmarks.libraries import OURS
from benchmarks.results import is_peer, speedups


def draw_chart(results, path):
    """Draws nothing until distboost and a peer have both run."""
    cases = results.medians().get("training", {})
    ratios = speedups(cases, "seconds")
    if not ratios:
        return
    labels = []
    for title, ratio in ratios.items():
        seconds, peer = min((measures["seconds"], name) for name, measures in cases[title].items() if is_peer(name))
        labels.append(f"{ratio:.1f}x   {cases[title][OURS]['seconds']:.3g} s; {peer} {seconds:.3g} s")
    figure = Figure(figsize=(9, 1.2 + 0.3 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), 0.65, color="#2a78b5"), labels, padding=4, fontsize=8)
    axes.axvline(1, color="#888", linewidth=1, linestyle="--", zorder=0)
    axes.set_xlim(0, 1.7 * max(1, *ratios.values()))
    axes.set_ylim(len(ratios) - 0.4, -0.6)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(f"From arrays to model: {geometric_mean(ratios.values()):.1f}x in the geometric mean", loc="left")
    scale = "" if results.setup["scale"] == 1 else f", at {results.setup['scale']:g} times the rows"
    axes.set_xlabel(f"distboost's speed over the fastest peer's (cores: {results.setup['threads']}{scale})")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "distboost"}):
        figure.savefig(path, metadata={"Date": None})

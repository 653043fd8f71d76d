"""The training suite as a bar chart."""

from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

from benchmarks.libraries import OURS
from benchmarks.results import is_peer, speedups


def draw_chart(results, path):
    """Draws nothing until distboost and a peer have both run."""
    cases = results.medians().get("training", {})
    ratios = dict(sorted(speedups(cases, "seconds").items(), key=lambda item: -item[1]))
    if not ratios:
        return
    labels = []
    for title, ratio in ratios.items():
        seconds, peer = min((measures["seconds"], name) for name, measures in cases[title].items() if is_peer(name))
        labels.append(f"{ratio:.1f}x   {cases[title][OURS]['seconds']:.3g} s; {peer} {seconds:.3g} s")
    figure = Figure(figsize=(10, 1.2 + 0.25 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), 0.65, color="#2a78b5"), labels, padding=4, fontsize=8)
    axes.axvline(1, color="#888", linewidth=1, linestyle="--", zorder=0)
    axes.set_xlim(0, 1.7 * max(1, *ratios.values()))
    axes.set_ylim(len(ratios) - 0.4, -0.6)
    axes.spines[["top", "right"]].set_visible(False)
    mean, worst = geometric_mean(ratios.values()), min(ratios.values())
    axes.set_title(f"From arrays to model: {mean:.1f}x in the geometric mean, {worst:.1f}x at worst", loc="left")
    scale = "" if results.setup["scale"] == 1 else f", at {results.setup['scale']:g} times the rows"
    axes.set_xlabel(f"distboost's speed over the fastest peer's (cores: {results.setup['threads']}{scale})")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "distboost"}):
        figure.savefig(path, metadata={"Date": None})

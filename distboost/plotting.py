"""Plots of feature importance, learning curves and trees. matplotlib and graphviz are imported only when needed."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distboost.booster import Booster
from distboost.errors import ModelError, ParameterError, require
from distboost.model.dump import with_feature_map
from distboost.model.model import Model
from distboost.model.tree import Tree
from distboost.storage.files import AnyPath
from distboost.training.records import read_later_history

# For text that contains users' names, in which matplotlib would read anything between dollar signs as a formula.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
MAX_INCHES = 250
YES_COLOR, NO_COLOR = "#1f6fb4", "#c8501e"
FONT_POINTS = 8
CHARACTER_INCHES, LINE_INCHES = 0.075, 0.15
MAX_LEAVES = 512  # more would need a figure larger than matplotlib can render
SHOWN_CATEGORIES = 6


def _new_axes(width: float, height: float) -> Any:
    pyplot = require("matplotlib.pyplot", purpose="Plots")
    return pyplot.subplots(figsize=(min(width, MAX_INCHES), min(height, MAX_INCHES)), layout="constrained")[1]


def _as_booster(model: Any, fmap: AnyPath = "") -> Booster:
    """The model itself or the one inside a fitted estimator, with the names from XGBoost's feature map, if given."""
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not isinstance(booster, Booster):
        raise TypeError(f"Expected a Booster or a fitted estimator, not {type(model).__name__}.")
    return Booster.from_model(with_feature_map(booster.model, fmap))


class Curve(NamedTuple):
    rounds: np.ndarray  # counted from 1
    values: np.ndarray


def plot_importance(
    booster: Any,
    *,
    importance_type: str = "weight",
    fmap: AnyPath = "",
    max_num_features: int | None = None,
    ax: Any = None,
    height: float = 0.6,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    grid: bool = True,
    show_values: bool = True,
    values_format: str = "{v:.5g}",
    **bar_options: Any,
) -> Any:
    """Draw a bar for each feature, the most important on top, and return the axes.

    `booster` may also be a dictionary of scores. A linear model's scores for several outputs are summed by size.
    """
    given = booster if isinstance(booster, Mapping) else _as_booster(booster).get_score(fmap, importance_type)
    if not given:
        raise ModelError("No feature has an importance, since no tree of this model has a split.")
    names, scores = zip(*reversed(rank_scores(given)[:max_num_features]), strict=True)
    ax = ax or _new_axes(7, 1.5 + 0.25 * len(names))
    bars = ax.barh(range(len(names)), scores, height=height, **bar_options)
    ax.set_yticks(range(len(names)), names, **PLAIN_TEXT)
    if show_values:
        ax.bar_label(bars, [values_format.format(v=score) for score in scores], padding=3, **PLAIN_TEXT)
    ax.margins(x=0.12)
    ax.set(xlim=xlim, ylim=ylim or (-0.7, len(names) - 0.3), title=title, xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    if grid:
        ax.grid(axis="x", alpha=0.3)
    return ax


def rank_scores(scores: Mapping[str, Any]) -> list[tuple[str, float]]:
    """One number for each feature, the largest in magnitude first."""
    single = {name: float(np.abs(score).sum() if np.ndim(score) else score) for name, score in scores.items()}
    return sorted(single.items(), key=lambda item: -abs(item[1]))


def plot_learning_curves(
    booster: Any, *, metric: str | None = None, ax: Any = None, title: str | None = "Learning curves"
) -> Any:
    """Draw `metric`, by default the last, on each evaluation set, mark the best round, and return the axes.

    `booster` may also be the dictionary that `evals_result` filled.
    """
    curves = curves_by_metric(booster)
    if not curves:
        raise ModelError("There are no learning curves, since the model was trained without evaluation sets.")
    metric = metric or list(curves)[-1]
    if metric not in curves:
        raise ParameterError(f"{metric} was not evaluated; choose from {', '.join(curves)}.")
    ax = ax or _new_axes(7, 4.5)
    names = list(curves[metric])
    lines = [ax.plot(rounds, values)[0] for rounds, values in curves[metric].values()]
    if not isinstance(booster, Mapping) and (best := _as_booster(booster).attr("best_iteration")) is not None:
        lines.append(ax.axvline(int(best) + 1, color="gray", linestyle=":"))
        names.append(f"best round ({int(best) + 1})")
    for text in ax.legend(lines, names).get_texts():
        text.set(**PLAIN_TEXT)
    ax.set(title=title, xlabel="Rounds")
    ax.set_ylabel(metric, **PLAIN_TEXT)
    ax.xaxis.get_major_locator().set_params(integer=True)
    return ax


def curves_by_metric(source: Any) -> dict[str, dict[str, Curve]]:
    """By metric and evaluation set. A model's history may begin after its first round, and go on past its last."""
    booster = None if isinstance(source, Mapping) else _as_booster(source)
    later = {} if booster is None else read_later_history(booster.model)
    curves: dict[str, dict[str, Curve]] = {}
    for name, metrics in (source if booster is None else booster.evaluation_log).items():
        for metric, values in metrics.items():
            last = len(values) if booster is None else booster.num_boosted_rounds()
            lost = later.get(name, {}).get(metric, [])
            rounds = np.arange(last - len(values), last + len(lost)) + 1
            curves.setdefault(metric, {})[name] = Curve(rounds, np.array([*values, *lost], np.float64))
    return curves


@dataclass(frozen=True)
class NodeDescription:
    number: int
    parent: int | None
    depth: int
    branch: str  # the result of the parent's condition: "yes" or "no", with ", missing" if missing values go this way
    text: str  # a split's condition, or a leaf's value
    statistics: str
    is_leaf: bool


def describe_tree(model: Model, index: int, max_depth: int | None = None) -> list[NodeDescription]:
    """The nodes of one tree in pre-order, yes before no. Nodes below `max_depth` are left out."""
    if model.is_linear:
        raise ModelError("A gblinear model has no trees to draw.")
    if not -len(model.trees) <= index < len(model.trees):
        raise ModelError(f"There is no tree {index}: the model has {len(model.trees)}, numbered from 0.")
    tree = model.trees[index]
    nodes = []
    stack: list[tuple[int, int | None, int, str]] = [(0, None, 0, "")]
    while stack:
        number, parent, depth, branch = stack.pop()
        is_leaf = bool(tree.left[number] < 0)
        statistics = f"cover {tree.cover[number]:.6g}"
        if is_leaf:
            text = "leaf = " + ", ".join(f"{value:.4g}" for value in tree.value[number])
        else:
            text, statistics = _condition(tree, number, model), f"gain {tree.gain[number]:.6g}, {statistics}"
            if depth == max_depth:
                text += " ..."
            else:
                stack += [(child, number, depth + 1, label) for child, label in reversed(_branches(tree, number))]
        nodes.append(NodeDescription(number, parent, depth, branch, text, statistics, is_leaf))
    return nodes


def _branches(tree: Tree, node: int) -> list[tuple[int, str]]:
    left = int(tree.left[node])
    default = left if tree.default_left[node] else left + 1
    children = (left + 1, left) if len(tree.right_categories(node)) else (left, left + 1)
    return [
        (child, word + ", missing" * (child == default)) for child, word in zip(children, ("yes", "no"), strict=True)
    ]


def _condition(tree: Tree, node: int, model: Model) -> str:
    feature, codes = int(tree.feature[node]), tree.right_categories(node)
    name = model.feature_name(feature)
    if not len(codes):
        return f"{name} < {str(tree.threshold[node]).removesuffix('.0')}"
    names = model.schema.categories.get(feature, ())
    shown = [str(names[code] if code < len(names) else code) for code in codes[:SHOWN_CATEGORIES]]
    rest = f" and {len(codes) - len(shown)} more" if len(codes) > len(shown) else ""
    return f"{name} in {{{', '.join(shown)}{rest}}}"


def plot_tree(
    booster: Any,
    *,
    fmap: AnyPath = "",
    tree_idx: int = 0,
    num_trees: int | None = None,
    rankdir: str | None = None,
    max_depth: int | None = None,
    with_stats: bool = False,
    ax: Any = None,
) -> Any:
    """Draw tree number `tree_idx` (`num_trees` in older XGBoost), and return the axes.

    `rankdir` is "LR", from left to right, which fits more text, or "TB", from the top down.
    """
    if rankdir not in (None, "LR", "TB"):
        raise ParameterError(f"rankdir must be 'LR' or 'TB', not {rankdir!r}.")
    horizontal = rankdir != "TB"
    nodes = describe_tree(_as_booster(booster, fmap).model, tree_idx if num_trees is None else num_trees, max_depth)
    offsets = _node_offsets(nodes)
    leaves, levels = int(max(offsets.values())) + 1, max(node.depth for node in nodes) + 1
    if leaves > MAX_LEAVES:
        raise ModelError(f"This tree has {leaves} leaves, and at most {MAX_LEAVES} can be drawn: pass max_depth.")
    texts = {node.number: _label(node, with_stats) for node in nodes}
    columns, rows = (levels, leaves) if horizontal else (leaves, levels)
    if ax is None:
        longest = max(len(line) for text in texts.values() for line in text.splitlines())
        width, height = longest * CHARACTER_INCHES + 0.2, (2 + with_stats) * LINE_INCHES
        width, height = (width + 0.9, height) if horizontal else (width, height + 0.6)
        ax = _new_axes(max(columns * width, 3), max(rows * height, 1.5))
    positions = {node.number: (node.depth, offsets[node.number])[:: 1 if horizontal else -1] for node in nodes}
    for node in nodes:
        _draw_node(ax, node, texts[node.number], positions)
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    ax.set_axis_off()
    return ax


def to_graphviz(
    booster: Any,
    *,
    fmap: AnyPath = "",
    tree_idx: int = 0,
    num_trees: int | None = None,
    rankdir: str | None = None,
    max_depth: int | None = None,
    with_stats: bool = False,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: dict[str, str] | None = None,
    leaf_node_params: dict[str, str] | None = None,
    **graph_attributes: str,
) -> Any:
    """One tree as a `graphviz.Digraph`. The dictionaries and further keywords are Graphviz attributes."""
    graphviz = require("graphviz", purpose="to_graphviz")
    graph = graphviz.Digraph(graph_attr={"rankdir": rankdir or "TB", **graph_attributes})
    for node in describe_tree(
        _as_booster(booster, fmap).model, tree_idx if num_trees is None else num_trees, max_depth
    ):
        # Graphviz reads entities even in plain labels.
        label = graphviz.escape(_label(node, with_stats).replace("&", "&amp;"))
        graph.node(str(node.number), label, **(leaf_node_params if node.is_leaf else condition_node_params) or {})
        if node.parent is not None:
            color = _color(node, yes_color or YES_COLOR, no_color or NO_COLOR)
            graph.edge(str(node.parent), str(node.number), node.branch, color=color)
    return graph


def _label(node: NodeDescription, with_stats: bool) -> str:
    return f"{node.text}\n{node.statistics}" if with_stats else node.text


def _color(node: NodeDescription, yes: str = YES_COLOR, no: str = NO_COLOR) -> str:
    return yes if node.branch.startswith("yes") else no


def _node_offsets(nodes: list[NodeDescription]) -> dict[int, float]:
    """Each node's position along its level: leaves are one apart, and a parent is midway between its children."""
    children = defaultdict(list)
    for node in nodes:
        children[node.parent].append(node.number)
    leaves = [node.number for node in nodes if node.number not in children]
    positions = {number: float(place) for place, number in enumerate(leaves)}
    for node in reversed(nodes):
        if node.number in children:
            positions[node.number] = sum(positions[child] for child in children[node.number]) / 2
    return positions


def _draw_node(ax: Any, node: NodeDescription, text: str, positions: dict[int, Any]) -> None:
    style = {"ha": "center", "va": "center", **PLAIN_TEXT}
    x, y = positions[node.number]
    box = {"boxstyle": "round", "facecolor": "#e8f3e4" if node.is_leaf else "#f3f5f8", "edgecolor": "#8a94a0"}
    ax.text(x, y, text, fontsize=FONT_POINTS, bbox=box, zorder=4, **style)
    if node.parent is not None:
        parent_x, parent_y = positions[node.parent]
        ax.plot([parent_x, x], [parent_y, y], color=_color(node), linewidth=0.9)
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        middle = (parent_x + x) / 2, (parent_y + y) / 2
        ax.text(*middle, node.branch, fontsize=FONT_POINTS - 1, color=_color(node), bbox=backing, **style)

"""A tree in words, for each of the ways to draw it."""

from dataclasses import dataclass

from distboost.errors import ModelError
from distboost.model.model import Model
from distboost.model.tree import Tree

SHOWN_CATEGORIES = 6


@dataclass(frozen=True)
class Node:
    number: int
    parent: int | None
    depth: int
    answer: str  # to the parent's question: "yes" or "no", with ", missing" where missing values come this way
    text: str  # a question, or a leaf's value
    statistics: str
    is_leaf: bool


def outline(model: Model, index: int, max_depth: int | None = None) -> list[Node]:
    """The nodes of one tree, each followed by those below it, yes before no. Splits at `max_depth` end their branch."""
    if model.is_linear:
        raise ModelError("A gblinear model has no trees to draw.")
    if not -len(model.trees) <= index < len(model.trees):
        raise ModelError(f"There is no tree {index}: the model has {len(model.trees)}, numbered from 0.")
    tree = model.trees[index]
    nodes = []
    waiting: list[tuple[int, int | None, int, str]] = [(0, None, 0, "")]
    while waiting:
        number, parent, depth, answer = waiting.pop()
        is_leaf = bool(tree.left[number] < 0)
        statistics = f"cover {tree.cover[number]:.6g}"
        if is_leaf:
            text = "leaf = " + ", ".join(f"{value:.4g}" for value in tree.value[number])
        else:
            text, statistics = _question(tree, number, model), f"gain {tree.gain[number]:.6g}, {statistics}"
            if depth == max_depth:
                text += " ..."
            else:
                waiting += [(child, number, depth + 1, label) for child, label in reversed(_branches(tree, number))]
        nodes.append(Node(number, parent, depth, answer, text, statistics, is_leaf))
    return nodes


def _branches(tree: Tree, node: int) -> list[tuple[int, str]]:
    left = int(tree.left[node])
    default = left if tree.default_left[node] else left + 1
    children = (left + 1, left) if len(tree.listed(node)) else (left, left + 1)
    return [
        (child, word + ", missing" * (child == default)) for child, word in zip(children, ("yes", "no"), strict=True)
    ]


def _question(tree: Tree, node: int, model: Model) -> str:
    feature, codes = int(tree.feature[node]), tree.listed(node)
    name = model.feature_name(feature)
    if not len(codes):
        return f"{name} < {str(tree.threshold[node]).removesuffix('.0')}"
    names = model.schema.categories.get(feature, ())
    shown = [str(names[code] if code < len(names) else code) for code in codes[:SHOWN_CATEGORIES]]
    rest = f" and {len(codes) - len(shown)} more" if len(codes) > len(shown) else ""
    return f"{name} in {{{', '.join(shown)}{rest}}}"

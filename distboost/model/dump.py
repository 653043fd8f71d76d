"""A model for people to read: XGBoost's text, JSON and Graphviz dumps."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from distboost.errors import ModelError, ParameterError
from distboost.model.model import Model
from distboost.model.tree import Tree
from distboost.model.value_codes import stored_trees
from distboost.storage.files import AnyPath, read_bytes, redacted


class _DumpNode(NamedTuple):
    """In the dumps' terms, "yes" leads to the values below a threshold, or to the listed categories."""

    number: int
    depth: int
    cover: float
    leaf: list[float] | None = None
    feature: str = ""
    condition: float | list[int] = 0.0
    gain: float = 0.0
    yes: int = -1
    no: int = -1
    missing: int = -1


def with_feature_map(model: Model, path: AnyPath) -> Model:
    """The model with the names and types of a file that has a line "index name type" for each feature, if given."""
    if not path:
        return model
    lines = [line.split() for line in read_bytes(path).decode("utf-8-sig").splitlines() if line.strip()]
    numbered = all(len(words) >= 3 and words[0] == str(index) for index, words in enumerate(lines))
    if not numbered or len(lines) < model.schema.feature_count:
        raise ParameterError(
            f"The feature map {redacted(path)} needs a line 'index name type' for each of the model's "
            f"{model.schema.feature_count} features, in order."
        )
    names, types = tuple(" ".join(words[1:-1]) for words in lines), tuple(words[-1] for words in lines)
    return replace(model, schema=replace(model.schema, feature_names=names, feature_types=types))


def dump(model: Model, dump_format: str, with_stats: bool) -> list[str]:
    """One text for each tree, or one for the linear model."""
    if dump_format not in _WRITERS:
        raise ParameterError(f"dump_format must be one of {', '.join(_WRITERS)}, not {dump_format!r}.")
    if with_stats:
        model.check_statistics("with_stats")
    if model.is_linear:
        return [_linear(model.coefficients(), dump_format)]
    return [
        _WRITERS[dump_format](list(_nodes(model, tree)), with_stats) for tree in stored_trees(model.schema, model.trees)
    ]


def dump_file(model: Model, dump_format: str, with_stats: bool) -> str:
    parts = dump(model, dump_format, with_stats)
    if dump_format == "json":
        return "[\n" + ",\n".join(parts) + "\n]"
    heading = "booster[{}]:\n" if dump_format == "text" else "// booster[{}]\n"
    return "".join(heading.format(position) + part for position, part in enumerate(parts))


def _nodes(model: Model, tree: Tree) -> Iterator[_DumpNode]:
    """Depth first, left before right."""
    stack = [(0, 0)]
    while stack:
        number, depth = stack.pop()
        left = int(tree.left[number])
        node = _DumpNode(number, depth, float(tree.cover[number]))
        if left < 0:
            yield node._replace(leaf=tree.value[number].tolist())
            continue
        stack += [(left + 1, depth + 1), (left, depth + 1)]
        codes = tree.right_categories(number).tolist()
        yield node._replace(
            feature=model.feature_name(int(tree.feature[number])),
            condition=codes or _threshold(model, tree, number),
            gain=float(tree.gain[number]),
            yes=left + bool(codes),
            no=left + (not codes),
            missing=left + (not tree.default_left[number]),
        )


def _threshold(model: Model, tree: Tree, node: int) -> float:
    threshold, types = float(tree.threshold[node]), model.schema.feature_types
    whole = types and types[tree.feature[node]] == "int" and math.isfinite(threshold)
    return math.ceil(threshold) if whole else threshold


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.9g}"


def _values(leaf: list[float]) -> str:
    return _number(leaf[0]) if len(leaf) == 1 else f"[{', '.join(map(_number, leaf))}]"


def _condition_text(node: _DumpNode) -> str:
    name = json.dumps(node.feature, ensure_ascii=False)[1:-1]  # XGBoost escapes as JSON does, in every format
    if isinstance(node.condition, list):
        return f"{name}:{{{','.join(map(str, node.condition))}}}"
    return f"{name}<{_number(node.condition)}"


def _statistics(node: _DumpNode, with_stats: bool) -> list[str]:
    gain = [] if node.leaf else [f"gain={_number(node.gain)}"]
    return [*gain, f"cover={_number(node.cover)}"] if with_stats else []


def _text(nodes: list[_DumpNode], with_stats: bool) -> str:
    lines = []
    for node in nodes:
        links = f"yes={node.yes},no={node.no},missing={node.missing}"
        body = f"leaf={_values(node.leaf)}" if node.leaf else f"[{_condition_text(node)}] {links}"
        lines.append("\t" * node.depth + ",".join([f"{node.number}:{body}", *_statistics(node, with_stats)]) + "\n")
    return "".join(lines)


def _json(nodes: list[_DumpNode], with_stats: bool) -> str:
    """Written line by line, since a tree may be deeper than `json` can nest."""
    lines = []
    for node, next_depth in zip(nodes, [*(node.depth for node in nodes[1:]), 0], strict=True):
        fields = json.dumps(_json_fields(node, with_stats), ensure_ascii=False)
        closing = "]}" * (node.depth - next_depth) + ("," if next_depth else "")
        lines.append("  " * (node.depth + 1) + (fields + closing if node.leaf else fields[:-1] + ', "children": ['))
    return "\n".join(lines)


def _json_fields(node: _DumpNode, with_stats: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {"nodeid": node.number}
    if node.leaf:
        fields["leaf"] = _rounded(node.leaf if len(node.leaf) > 1 else node.leaf[0])
    else:
        fields |= {"depth": node.depth, "split": node.feature, "split_condition": _rounded(node.condition)}
        fields |= {"yes": node.yes, "no": node.no, "missing": node.missing}
        fields |= {"gain": _rounded(node.gain)} if with_stats else {}
    return fields | ({"cover": _rounded(node.cover)} if with_stats else {})


def _rounded(value: Any) -> Any:
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return value if isinstance(value, int) else float(_number(value))


def _dot(nodes: list[_DumpNode], with_stats: bool) -> str:
    lines = ["digraph {", "    graph [ rankdir=TB ]"]
    for node in nodes:
        title = f"leaf={_values(node.leaf)}" if node.leaf else _condition_text(node)
        label = "\\n".join([title, *_statistics(node, with_stats)])
        lines += ["", f'    {node.number} [ label="{label}" ]']
        for child, answer in [] if node.leaf else sorted([(node.yes, "yes"), (node.no, "no")]):
            label, color = (f"{answer}, missing", "#0000FF") if child == node.missing else (answer, "#FF0000")
            lines.append(f'    {node.number} -> {child} [label="{label}" color="{color}"]')
    return "\n".join([*lines, "}\n"])


_WRITERS: dict[str, Callable[[list[_DumpNode], bool], str]] = {"text": _text, "json": _json, "dot": _dot}


def _linear(coefficients: np.ndarray, dump_format: str) -> str:
    parts = {"bias": coefficients[-1].tolist(), "weight": coefficients[:-1].ravel().tolist()}
    if dump_format == "dot":
        raise ModelError("A gblinear model has no trees to draw: dump it as text or json.")
    if dump_format == "json":
        return json.dumps({name: _rounded(numbers) for name, numbers in parts.items()})
    return "".join(f"{line}\n" for name, numbers in parts.items() for line in [f"{name}:", *map(_number, numbers)])

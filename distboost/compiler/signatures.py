"""The types of kernels' arguments as JSON, so that a kernel can be compiled before its arguments exist."""

import ast
import json
import pkgutil
from typing import Any

import numba
import numpy as np
from numba.np.numpy_support import as_dtype

types: Any = numba.types


def format_line(module: str, name: str, arguments: tuple[Any, ...]) -> str:
    return json.dumps([module, name, [_encode(kind) for kind in arguments]], separators=(",", ":"))


def _encode(kind: Any) -> Any:
    if isinstance(kind, types.BaseNamedTuple):
        return {f"{kind.instance_class.__module__}:{kind.instance_class.__qualname__}": list(map(_encode, kind))}
    if isinstance(kind, types.BaseTuple):
        return {"builtins:tuple": list(map(_encode, kind))}
    if isinstance(kind, types.Array):
        return [_encode(kind.dtype), kind.ndim, kind.layout, *([] if kind.mutable else ["readonly"])]
    return None if kind == types.none else str(as_dtype(kind))


def decode(encoded: Any) -> Any:
    if isinstance(encoded, dict):
        ((name, members),) = encoded.items()
        return types.BaseTuple.from_types(list(map(decode, members)), pkgutil.resolve_name(name))
    if isinstance(encoded, list):
        dtype, dimensions, layout, *readonly = encoded
        return types.Array(decode(dtype), dimensions, layout, readonly=bool(readonly))
    if encoded is None:
        return types.none
    return numba.from_dtype(np.dtype(encoded if encoded.isidentifier() else ast.literal_eval(encoded)))

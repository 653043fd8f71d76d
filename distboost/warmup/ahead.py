"""Writes `compiler/ahead.jsonl`: the kernels that grow a tree, as a small job calls them."""

import sys

import distboost as db
from distboost import jit
from distboost.compiler.helper import AHEAD_FILE
from distboost.compiler.signatures import format_line
from distboost.warmup import samples


def ahead_lines() -> str:
    """Only in a process that has not trained before."""
    db.train({}, samples.matrix("dense", 600), 2, workers=db.Workers("threads", threads=2))
    lines = [
        format_line(module, name, signature)
        for module in list(sys.modules)
        if module.startswith(("distboost.tree.", "distboost.distributed."))
        for name, value in vars(sys.modules[module]).items()
        if jit.is_kernel(value) and value.__module__ == module
        for signature in value.signatures
    ]
    return "".join(f"{line}\n" for line in sorted(lines, key=lambda line: (-len(line), line)))


if __name__ == "__main__":
    AHEAD_FILE.write_text(ahead_lines())

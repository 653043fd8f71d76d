"""How `distboost train` tells its end."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import click

from distboost import files
from distboost.cli.command import Values
from distboost.cli.printing import echo
from distboost.errors import DistboostError
from distboost.wording import counted

_REASONS = {"early_stopping": "Stopped early", "max_time": "Reached --max-time"}


def show_outcome(outcome: Values) -> None:
    rounds, kept = outcome["rounds"], outcome["output_rounds"]
    echo(f"{_REASONS.get(outcome['stopped'], 'Finished')} after {counted(rounds, 'round')}.")
    for name, metrics in outcome["best_metrics" if kept < rounds else "metrics"].items():
        echo("  ".join(f"{name}-{metric}: {value:.6g}" for metric, value in metrics.items()))
    saved = f"the {counted(kept, 'round')} up to the best" if kept < rounds else "the model"
    echo(f"Saved {saved} to {outcome['output']}")


@contextmanager
def failure_summarised(path: str | None) -> Iterator[None]:
    """For the steps before and after training, whose failure must not leave a summary that tells of success."""
    try:
        yield
    except (DistboostError, OSError, click.UsageError):
        # Anything else there may be an input that has not been recognised as one yet.
        if path is None or not _is_summary(path):
            raise
        from distboost.training.summary import Summary

        with Summary(None, path, None):
            raise


def _is_summary(path: str) -> bool:
    try:
        return "stopped" in json.loads(files.read_bytes(path))
    except (OSError, ValueError, TypeError):
        return False

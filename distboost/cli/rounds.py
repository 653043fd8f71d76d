"""Which of a model's rounds `predict`, `eval` and `report` use."""

import click

import distboost as db
from distboost.cli.console import log
from distboost.cli.options import COUNT, OptionGroup, option
from distboost.errors import ParameterError, counted

ROUNDS = OptionGroup(
    "Rounds (by default up to the best, if the model records one)",
    "round_options",
    [
        option("--rounds", type=COUNT, metavar="N", help="Use only the model's first N rounds."),
        option("--all-rounds", is_flag=True, help="Use the rounds after the best too."),
    ],
)


def chosen_rounds(booster: "db.Booster", all_rounds: bool = False, rounds: int = 0) -> int:
    """How many of the model's rounds to use. 0 means all of them."""
    if all_rounds and rounds:
        raise click.UsageError("Give --rounds or --all-rounds, not both.")
    best, total = booster.attr("best_iteration"), booster.num_boosted_rounds()
    if rounds > total:
        raise ParameterError(f"--rounds is {rounds:,}, but the model has {counted(total, 'round')}.")
    if all_rounds or rounds or best is None:
        return rounds
    if not best.isdecimal() or int(best) >= total:
        log.warning("Using all rounds: the model's best_iteration, %r, is not one of its %d.", best, total)
    elif int(best) + 1 == total:
        log.info("Using the model's best round, which is the last of its %s.", f"{total:,}")
    elif booster.model.is_linear:
        log.warning("Using all rounds: a gblinear model does not keep the weights of its best round.")
    else:
        rounds = int(best) + 1
        log.info("Using the model up to its best round, %s. --all-rounds uses them all.", f"{rounds:,} of {total:,}")
    return rounds

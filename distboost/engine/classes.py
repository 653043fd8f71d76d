"""What a text label implies for the parameters."""

import logging

from distboost.errors import ParameterError
from distboost.params import Params

log = logging.getLogger("distboost")


def with_classes(params: Params, names: tuple[str, ...] | None) -> Params:
    """Classify unless another objective was asked for, and count the classes."""
    if names is None:
        return params
    if "objective" not in params.given():
        two = len(names) <= 2 and not params.num_class
        params = params.updated({"objective": "binary:logistic" if two else "multi:softprob"}, warn=False)
    if params.objective.startswith("multi:"):
        if 0 < params.num_class < len(names):
            raise ParameterError(f"num_class is {params.num_class}, but the label has {len(names)} classes.")
        return params.updated({"num_class": params.num_class or len(names)}, warn=False)
    if len(names) > 2:
        shown = ", ".join(map(repr, names[:5])) + (", ..." if len(names) > 5 else "")
        raise ParameterError(
            f"The label is text with {len(names):,} classes ({shown}), which {params.objective} cannot learn. "
            "Use multi:softprob, or make the label a number."
        )
    log.info("The positive class is %r.", names[-1])
    return params

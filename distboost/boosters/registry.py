"""Which method the parameters ask for."""

from distboost.boosters.base import Context, Method
from distboost.boosters.trees import TreeBoosting


def make_method(context: Context) -> Method:
    return TreeBoosting(context)

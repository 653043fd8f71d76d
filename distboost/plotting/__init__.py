"""Pictures of a model. matplotlib and graphviz are imported only by the functions that draw with them."""

from distboost.plotting.charts import plot_importance, plot_learning_curves
from distboost.plotting.trees import plot_tree, to_graphviz

__all__ = ["plot_importance", "plot_learning_curves", "plot_tree", "to_graphviz"]

"""The errors that distboost raises on purpose. Each message names its cause and, where there is one, the remedy."""


class DistboostError(ValueError):
    """Base of all our errors. It is a ValueError, as XGBoost's is, so that existing handlers keep working."""


class ParameterError(DistboostError):
    """A parameter or argument is unknown, out of range or at odds with another."""


class DataError(DistboostError):
    """The data cannot be read, or cannot be trained on as it is."""


class ModelError(DistboostError):
    """A model file is damaged, inconsistent or unfit for the request."""


class CheckpointError(DistboostError):
    """A checkpoint cannot be written, or cannot be resumed from."""


class ClusterError(DistboostError):
    """The workers cannot be started, or were lost more often than allowed."""

"""The driver's side of a boosting round, for each kind of booster."""

"""Measures of predictions, which give the same bits however the rows are sharded."""

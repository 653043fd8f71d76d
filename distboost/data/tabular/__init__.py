"""From columns of any type to decoded rows, for every source that yields Arrow batches."""

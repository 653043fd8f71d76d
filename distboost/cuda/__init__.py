"""`device=cuda`: a worker's GPU holds the rows of all its shards, end to end, and does the work that is per row."""

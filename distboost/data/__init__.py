"""From any input to checked rows, and from those to bins."""

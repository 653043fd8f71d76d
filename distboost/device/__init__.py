"""A GPU by itself: its memory, compiling kernels for it, and launching them. It knows nothing of boosting."""

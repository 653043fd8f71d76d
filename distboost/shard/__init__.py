"""What a worker holds, and the kernels that run over its rows."""

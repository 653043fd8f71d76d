"""A short pipeline from a kernel's bytecode to machine code, made of numba's parts.

It has numba's types and numba's arithmetic, and takes a fraction of the time, since kernels count no references,
and have no generators, nested functions or exception handlers.
"""

# From the root of the checkout:
#   docker build --file deploy/Dockerfile --tag distboost .
FROM rayproject/ray:2.61.0-py312

COPY --chown=ray pyproject.toml README.md /tmp/distboost/
COPY --chown=ray actors /tmp/distboost/actors
COPY --chown=ray distboost /tmp/distboost/distboost

# Kernels are compiled on first use, not here: machine code is made for the CPU that runs it.
RUN pip install --no-cache-dir /tmp/distboost && rm -r /tmp/distboost

# From the root of the checkout:
#   docker build --file deploy/Dockerfile --tag distboost .
FROM rayproject/ray:2.61.0-py312

COPY --chown=ray pyproject.toml README.md /tmp/distboost/
COPY --chown=ray actors /tmp/distboost/actors
COPY --chown=ray distboost /tmp/distboost/distboost

RUN pip install --no-cache-dir /tmp/distboost && rm -r /tmp/distboost

# The folder is named, so that a container finds it whichever user it runs as. It need only be readable.
# With --portable, the kernels also suit other CPUs than the one that builds the image.
ENV NUMBA_CACHE_DIR=/home/ray/compile-cache
RUN distboost warmup --portable

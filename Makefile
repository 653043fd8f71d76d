# Each target sets up what it needs in .venv. PYTHON=/path/to/python chooses the interpreter for a new .venv.
.PHONY: demo test slow hosts kernels signatures stores exchange tools lint

BIN := .venv/bin

# 3.12 and later come first, since XGBoost 3.4, which the tests compare with, needs them. Each candidate is run, not
# just looked up: pyenv's shims exist for versions that are not active, and Debian's Python may lack ensurepip.
PYENV_PYTHONS = $(wildcard $(shell pyenv root 2>/dev/null)/versions/3.$(1).*/bin/python3)
CANDIDATES = $(foreach minor,12 13 14 11,python3.$(minor) $(call PYENV_PYTHONS,$(minor))) python3 python
IS_USABLE := import ensurepip, sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for python in $(CANDIDATES); do "$$python" -c '$(IS_USABLE)' 2>/dev/null && echo "$$python" && break; done)

demo: .venv/installed-demo
	RAY_ADDRESS=local $(BIN)/python examples/flight_delays.py

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

# Tests that start and kill many processes or Ray clusters, compile much, or wait for timeouts and outages.
slow: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m slow

# A run over separate hosts, which are network namespaces. This needs iproute2 and root.
hosts: .venv/installed-dev
	$(BIN)/python -m pytest -m hosts

kernels: .venv/installed-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m kernel

# After a change to the arguments of a kernel in distboost/tree, so that a first run can compile it ahead.
signatures: .venv/installed-dev
	$(BIN)/python -m distboost.warmup.ahead

# Each XGBoost has an environment of its own. The CPU build began with 2.1, and so did support for numpy 2.
XGBOOSTS := 1.7 2.0 2.1 3.0 3.1 3.2 3.3 3.4
xgboost_packages = $(if $(filter 1.7 2.0,$(1)),"numpy<2" xgboost,xgboost$(if $(filter Linux,$(shell uname)),-cpu))~=$(1).0

exchange: .venv/installed-dev $(XGBOOSTS:%=build/xgboost-%/installed)
	$(BIN)/python -m pytest tests/exchange/check_versions.py

# Optuna, Ray Tune and Train, shap, ONNX, Treelite and MLflow, with their telemetry off.
tools: .venv/installed-tools
	$(BIN)/python -m pytest tests/tools

# Azure's emulator, and a FUSE mount that cannot rename. This needs npm, bindfs and root.
stores: .venv/installed-dev
	npm install --silent --prefix build/azurite azurite
	PATH="$(CURDIR)/build/azurite/node_modules/.bin:$$PATH" $(BIN)/python -m pytest tests/storage -m stores

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

.venv/installed-%: pyproject.toml | $(BIN)/pip
	@echo "Installing distboost[$*] into .venv, which can take a few minutes."
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

build/xgboost-%/installed: | $(BIN)/pip
	$(BIN)/python -m venv --without-pip $(@D)
	$(BIN)/pip --python $(@D) install --quiet --disable-pip-version-check --no-compile "pandas<3" $(call xgboost_packages,$*)
	@touch $@

$(BIN)/pip:
	$(or $(PYTHON),$(error distboost needs Python 3.11 or later, with its venv module)) -m venv .venv

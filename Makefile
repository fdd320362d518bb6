PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CURRENT_SLURM := /opt/drmaa2py-slurm
HTCONDOR := /opt/drmaa2py-htcondor
PYTEST := $(BIN)/python -m pytest -p tests.selection --dist worksteal

.PHONY: example lint test test-all quick live docs benchmark installs sessions compiled

example: $(VENV)/.package
	$(BIN)/python examples/word_count.py

lint: $(VENV)/.extra-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Live tests mostly wait for a scheduler, so many run side by side even on few cores.
test: compiled
	$(PYTEST) -n 8 -m 'not slow'

test-all: compiled $(CURRENT_SLURM) $(HTCONDOR)
	$(PYTEST) -n 8

live: compiled
	$(PYTEST) -n 8 -m 'live and not slow'

quick: compiled
	$(PYTEST) -n 4 -m 'not live and not slow' tests/core tests/backends tests/estimates

docs: $(VENV)/.extra-docs
	$(BIN)/mkdocs build --strict

benchmark: $(VENV)/.extra-benchmark
	$(BIN)/python -m tests.benchmarks

# PYTHONS lists interpreters, the oldest first.
installs: $(VENV)/.extra-dev
	$(BIN)/python -m pip install --quiet uv
	DRMAA2TEST_PYTHONS='$(PYTHONS)' $(BIN)/python -m pytest -v tests/release/install_matrix.py

# Writes this release's archives in tests/release/sessions, with real jobs. The tests' user cannot write there.
sessions: compiled $(HTCONDOR)
	log=$$($(PYTEST) -n 4 -rP tests/release/write_sessions.py) || { echo "$$log"; exit 1; }; echo "$$log" | grep '^cp ' | sh -ex

# Started by root, the tests go on as a user who cannot write the bytecode.
compiled: $(VENV)/.extra-dev
	$(BIN)/python -m compileall -q drmaa2py backends adapters

$(CURRENT_SLURM):
	.ci/unpack-slurm $@

$(HTCONDOR):
	.ci/unpack-htcondor $@

$(VENV)/.package: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.extra-%: $(VENV)/.package
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

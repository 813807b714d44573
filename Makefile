PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST_ARGS ?= --dist worksteal -n auto --maxprocesses 8
SWEEP ?= 5000

CONDA ?= micromamba
OLDEST_PYTHON := $(shell sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
NEWEST_PYTHON ?= 3.15
OLDEST := .versions/oldest-$(OLDEST_PYTHON)
NEWEST := .versions/newest-$(NEWEST_PYTHON)

.PHONY: test sweep valgrind test-versions test-oldest test-newest demo lint notebooks bench docs distilgpt2

test: $(INSTALLED)
	$(BIN)/pytest $(PYTEST_ARGS)

test-versions: test-oldest test-newest

test-oldest: $(OLDEST)/bin/uv
	$(call test-in,$(OLDEST),lowest-direct)

test-newest: $(NEWEST)/bin/uv
	$(call test-in,$(NEWEST),highest)

sweep: $(INSTALLED)
	TRACER_SWEEP=$(SWEEP) $(BIN)/pytest $(PYTEST_ARGS)

valgrind: $(INSTALLED)
	PYTHONMALLOC=malloc valgrind --fair-sched=yes --error-exitcode=1 --undef-value-errors=no --suppressions=tests/valgrind.supp \
		$(BIN)/python -m pytest tests/tracer/engines/native/test_random_graphs.py

demo: $(INSTALLED)
	$(BIN)/python examples/reservoir.py
	$(BIN)/python examples/digits.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: $(INSTALLED)
	$(BIN)/jupyter-execute notebooks/*.ipynb

bench: .venv/peers
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/transforms.py
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/scaling.py
	JAX_NUM_CPU_DEVICES=4 $(BIN)/python benchmarks/parallel.py
	$(BIN)/python benchmarks/total_time.py
	$(BIN)/python benchmarks/loops.py
	$(BIN)/python benchmarks/jobs.py
	$(BIN)/python benchmarks/solvers.py
	$(BIN)/python benchmarks/sparse_fem.py
	$(BIN)/python benchmarks/sparse_jacobians.py
	$(BIN)/python examples/bundle_adjustment.py

docs: $(INSTALLED)
	$(BIN)/python docs/generate_supported.py
	$(BIN)/python docs/generate_api.py

distilgpt2: .venv/transformers
	PYTHONPATH=examples $(BIN)/python benchmarks/distilgpt2_beside_torch.py

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --upgrade pip
	$(BIN)/pip install --editable ".[dev]"
	touch $@

.venv/peers: $(INSTALLED)
	$(BIN)/pip install autograd numba diffrax asdex torch==2.13.0
	touch $@

.venv/transformers: .venv/peers
	$(BIN)/pip install transformers
	touch $@

.versions/%/bin/uv:
	$(CONDA) create --yes --prefix $(CURDIR)/.versions/$* --override-channels --channel conda-forge \
		python=$(lastword $(subst -, ,$*)) pip uv

# Resolved afresh on each run: `--upgrade` ignores what is installed, whichever way the versions then move.
define test-in
$(1)/bin/uv pip install --python $(1) --upgrade --resolution $(2) --requirements pyproject.toml --extra test
PYTHONPATH=$(CURDIR) $(1)/bin/python -m pytest $(PYTEST_ARGS)
endef

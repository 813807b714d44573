PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: test demo lint notebooks bench distilgpt2

test: $(INSTALLED)
	$(BIN)/pytest -n auto --maxprocesses 8

demo: $(INSTALLED)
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

distilgpt2: .venv/transformers
	$(BIN)/python examples/distilgpt2_check.py

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@

.venv/peers: $(INSTALLED)
	$(BIN)/pip install autograd torch==2.13.0
	touch $@

.venv/transformers: .venv/peers
	$(BIN)/pip install transformers
	touch $@

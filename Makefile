PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: test demo lint notebooks bench docs distilgpt2

test: $(INSTALLED)
	$(BIN)/pytest --dist worksteal -n auto --maxprocesses 8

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
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/scaling.py
	JAX_NUM_CPU_DEVICES=4 $(BIN)/python benchmarks/parallel.py
	$(BIN)/python benchmarks/total_time.py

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
	$(BIN)/pip install autograd torch==2.13.0
	touch $@

.venv/transformers: .venv/peers
	$(BIN)/pip install transformers
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint examples benchmarks

demo: $(VENV)/.base
	$(BIN)/ldpjax demo

test: $(VENV)/.dev
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile -q

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The docs' code blocks, the notebooks, and the experiments at their quick size.
examples: $(VENV)/.dev
	$(BIN)/pytest -q -m examples

benchmarks: $(VENV)/.dev
	$(BIN)/python -m experiments.benchmarks

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

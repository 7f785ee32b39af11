PYTHON ?= python3
# The release that the figures in the docs were measured with.
TORCH ?= torch==2.13.0
BIN = .venv/bin

.PHONY: install demo test test-ray lint

install: .venv/installed

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	$(BIN)/python -m pip install --quiet --editable ".[dev,ray]"
	touch $@

demo: install
	$(BIN)/python -m spacy project run demo

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

test-ray: install
	$(BIN)/python -m pytest -m ray

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

PYTHON ?= python3
# The release that the figures in the docs were measured with.
TORCH ?= torch==2.13.0
BIN = .venv/bin
OLDEST_VENV ?= .venv-oldest
ON_TWO_CORES = --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-oldest test-ray test-browser test-openrefine lint

install: .venv/installed

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	$(BIN)/python -m pip install --quiet --editable ".[dev,obo,parquet,ray,serve]"
	touch $@

# Without Ray, which needs a pyarrow that the oldest NumPy cannot have.
$(OLDEST_VENV)/installed: setup.cfg constraints-oldest.txt
	$(PYTHON) -m venv $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/python -m pip install --quiet --constraint constraints-oldest.txt --editable ".[dev,obo,parquet,serve]"
	$(OLDEST_VENV)/bin/python -m pip check
	touch $@

demo: install
	$(BIN)/python -m spacy project run demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest $(ON_TWO_CORES)

test-oldest: $(OLDEST_VENV)/installed
	OMP_NUM_THREADS=1 $(OLDEST_VENV)/bin/python -m pytest $(ON_TWO_CORES)

test-ray: install
	$(BIN)/python -m pytest -m ray

test-browser: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m browser

test-openrefine: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m openrefine

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

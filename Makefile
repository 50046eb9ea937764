# Each target sets up .venv with the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --dist worksteal -q

.PHONY: demo test studies docs

demo: .venv/has-plot
	$(BIN)/python examples/demo.py

test: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(PYTEST) -m "not study"

# The tests that take seconds: most fit many models, or check many distributions.
studies: .venv/has-test
	$(PYTEST) -m study

# The site, in docs/_build. Its gallery runs every script in examples/.
docs: .venv/has-docs
	OMP_NUM_THREADS=1 $(BIN)/python -m sphinx --fail-on-warning --quiet docs docs/_build

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One marker file for each extra: has-plot, has-test, has-docs, has-bench.
.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@

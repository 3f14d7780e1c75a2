PYTHON ?= python3
BIN := .venv/bin

INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: benchmark constraints demo test

demo: .venv/installed
	$(BIN)/clew solve reuse --learner drga

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto

benchmark: .venv/installed-dev
	$(BIN)/pip install --quiet jax
	$(BIN)/python benchmarks/run.py

# Pin the latest release of each dependency of `make test`.
constraints:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	echo '# The versions that `make test` installs. Update them with `make constraints`.' > constraints.txt
	$(BIN)/pip freeze --exclude-editable >> constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	touch $@

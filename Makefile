PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

BENCHMARKS := training schedules fading architectures startup modes sequences side_by_side analog sweeps populations discovery \
	convolution decisions control botvinick conversion

.PHONY: demo test check docs bench

demo: .venv/examples.installed
	$(BIN)/python -m ranvier demo

test: .venv/dev.installed
	$(BIN)/pytest -n auto

check: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/docs.installed
	$(BIN)/mkdocs build --strict

bench: .venv/bench.installed
	set -e; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py; done
	$(BIN)/python benchmarks/search.py --memory

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Torch goes first and alone, so that no other package picks its version.
.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) torch
	$(INSTALL) --editable '.[$*]'
	touch $@

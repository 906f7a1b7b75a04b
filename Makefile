PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

BENCHMARKS := training schedules fading architectures startup modes sequences side_by_side analog sweeps populations discovery \
	convolution decisions control botvinick conversion matrix_rules cores peak one_hot crossbar_search

UV := $(CURDIR)/$(BIN)/uv

# What takes an emulator a few minutes, and needs no torch. Of each random test, seeds 0 and 1.
EMULATED_TESTS ?= tests/storage/test_open_files.py tests/test_cgroups.py \
	tests/backends/test_threads.py tests/backends/test_native.py \
	tests/backends/test_training_loops.py \
	tests/backends/test_agreement.py::test_products_of_any_shape_and_layout \
	-k 'not (switched_off or are_freed or long_program) \
	and (not (random or overlap) or [0] or [1])'
LOWEST_TESTS ?= -n auto

.PHONY: demo test check docs tutorials bench test-lowest test-arm64 test-windows test-install

demo: .venv/plain.installed
	$(BIN)/python -m ranvier demo

test: .venv/dev.installed
	$(BIN)/pytest -n auto --dist worksteal

check: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/docs.installed
	$(BIN)/mkdocs build --strict

NBCONVERT := $(BIN)/python -m nbconvert
NO_BARS := import ranvier.training.progress as progress; progress.QUIET_SECONDS = 1e9

# Each tutorial's script is its source. This runs it as a notebook, and writes that out as a page.
tutorials: .venv/dev.installed
	rm -rf docs/tutorials/*_files
	$(BIN)/jupytext --quiet --to ipynb --update --set-kernel python3 docs/tutorials/*.py
	$(NBCONVERT) --to notebook --inplace --execute --coalesce-streams \
		--ExecutePreprocessor.record_timing=False \
		--ExecutePreprocessor.extra_arguments='--IPKernelApp.exec_lines=$(NO_BARS)' docs/tutorials/*.ipynb
	$(NBCONVERT) --to markdown docs/tutorials/*.ipynb

bench: .venv/bench.installed
	set -e; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py; done
	$(BIN)/python benchmarks/search.py --memory

# Old releases call what newer ones of their own requirements have deprecated.
test-lowest: $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(UV) pip install --quiet --python .venv/lowest --resolution lowest-direct --only-binary :all: \
		--requirements pyproject.toml --extra test
	$(UV) pip install --quiet --python .venv/lowest --no-deps --editable .
	.venv/lowest/bin/pytest -W ignore::DeprecationWarning $(LOWEST_TESTS)

test-arm64 test-windows: test-%: $(UV)
	UV=$(UV) tools/emulated-python $* -m pytest $(EMULATED_TESTS)

test-install: $(UV)
	UV=$(UV) tools/try-install

$(UV): | $(BIN)/pip
	$(INSTALL) uv

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Torch goes first and alone, so that no other package picks its version.
.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) torch
	$(INSTALL) --editable '.$(if $(filter-out plain,$*),[$*])'
	touch $@

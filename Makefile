# Each target sets up what it needs in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Modules are compiled when first used, which is quicker than compiling every one at install.
unexport PYTHONDONTWRITEBYTECODE

# The tests' workers fill the cores, so a BLAS's own threads would only wait for each other.
test quick: export OPENBLAS_NUM_THREADS = 1
test quick: export OMP_NUM_THREADS = 1

.PHONY: demo test quick lint docs bench clean

demo: $(VENV)/.base
	$(BIN)/slca demo

test: $(VENV)/.test
	$(BIN)/python tests/support/compile_kernels.py
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

# For use while editing: the core on the CPU back ends, without the pairs of features.
quick: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile -m "not stand_in and not long" \
		tests/model tests/integrators tests/simulation tests/storage tests/release tests/test_package.py

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site: open build/site/index.html.
docs: $(VENV)/.docs
	$(BIN)/mkdocs build

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/cpu.py

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.docs $(VENV)/.bench: $(VENV)/.%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@

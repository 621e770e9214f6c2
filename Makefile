PYTHON ?= python3
BIN := .venv/bin

# Otherwise glibc hands each large scratch array back to the system, and faults its pages in again.
quick test: export MALLOC_TRIM_THRESHOLD_ = 1000000000
quick test: export MALLOC_MMAP_THRESHOLD_ = 33554432

.PHONY: demo docs lowest quick test

demo: .venv/installed
	$(BIN)/psrl bench --config examples/demo.toml

docs: .venv/installed
	$(BIN)/mkdocs build --strict

# The tools are installed second, so that they leave the lowest versions in place.
lowest:
	uv venv --clear --python $(PYTHON) build/lowest
	uv pip install --python build/lowest --resolution lowest-direct --editable '.[dask,mujoco,render,tensorboard,tqc]'
	uv pip install --python build/lowest asyncua control hypothesis 'minari[hdf5]' pytest pytest-xdist pytorch-mppi tclab
	build/lowest/bin/pytest -n 2 --dist worksteal

quick: .venv/installed
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n 2 --dist worksteal

# Torch goes first and alone, so that a CPU build that pip is set up to find is not passed over for a CUDA one.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed; set PYTHON=")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $$(grep '^torch==' constraints.txt)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dask,dev,mujoco,render,tensorboard,tqc]'
	touch $@

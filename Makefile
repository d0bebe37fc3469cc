PYTHON ?= python3
BIN := .venv/bin

# uv compiles no bytecode. Unless Python may keep its own, each process compiles torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench

demo: .venv/has-eoc
	$(BIN)/eoc demo

# One thread for each worker: the tests are small, and threads would only wait for each other.
test: .venv/has-dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Under ten minutes, on Linux and a quiet machine. ONLY='KSG eoc*' picks rows.
bench: .venv/has-bench
	$(BIN)/python -m benchmarks.surface $(foreach pattern,$(ONLY),'$(pattern)')

.venv/has-eoc: pyproject.toml constraints.txt
	$(PYTHON) scripts/set_up.py
	@touch $@

.venv/has-dev .venv/has-bench: .venv/has-%: pyproject.toml constraints.txt
	$(PYTHON) scripts/set_up.py $*
	@touch $@ .venv/has-eoc

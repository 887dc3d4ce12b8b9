PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST ?= .venv-lowest
NEWEST ?= .venv-newest
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# Or else each of the tests' hundreds of processes would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

# These also run on Windows and macOS. The others fork, send signals, or need a compiler.
PORTABLE := tests/test_portable.py tests/buffers/test_buffers.py tests/heads tests/store/test_formats.py

.PHONY: demo test test-all test-portable test-windows test-slurm test-versions test-lowest test-newest
.PHONY: pytest lint bench gpu

demo: $(VENV)/.base
	$(BIN)/rlcli train algo=sac env=Pendulum

# Installing and mypy each keep only one core busy, so two jobs run at a time.
test:
	$(MAKE) --jobs 2 --no-print-directory lint pytest

test-all:
	$(MAKE) test TESTS="--slow $(TESTS)"

pytest: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(TESTS)

test-portable:
	$(PYTHON) -m pytest $(PORTABLE)

# With Windows' own Python and torch, under Wine.
test-windows:
	tools/wine.sh -m pytest -p no:cacheprovider $(or $(TESTS),$(PORTABLE))

test-slurm: $(VENV)/.dev
	RLCLI_TEST_SLURM=1 tools/slurm.sh $(BIN)/pytest tests/sweep/test_slurm.py

test-versions: test-lowest test-newest

# The tests, on the lowest version of each core dependency that pyproject.toml allows.
# TORCH=2.13.0 takes another torch, and TESTS=tests/config only some tests.
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\([^,"]*\).*/\1==\2/p' pyproject.toml \
		$(if $(TORCH),| sed 's/^torch==.*/torch==$(TORCH)/') > $(LOWEST)/pins.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/pins.txt --editable ".[dev]"
	$(LOWEST)/bin/python -m pip install --quiet --no-deps hydra-ray-launcher
	$(LOWEST)/bin/pytest --numprocesses 2 --dist worksteal $(TESTS)

# The tests, on the newest of everything.
test-newest:
	$(PYTHON) -m venv --clear $(NEWEST)
	$(NEWEST)/bin/python -m pip install --quiet --editable ".[dev]"
	$(NEWEST)/bin/python -m pip install --quiet --no-deps hydra-ray-launcher
	$(NEWEST)/bin/pytest --numprocesses 2 --dist worksteal $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/wide.py --repeats 5
	$(BIN)/python benchmarks/batched.py
	$(BIN)/python benchmarks/slow_env.py
	$(BIN)/python benchmarks/steadiness.py
	$(BIN)/python benchmarks/whole_command.py

gpu: $(VENV)/.dev
	PYTHON=$(BIN)/python tools/gpu.sh

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --no-compile --editable .
	touch $@

$(VENV)/.wheels:
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir $(VENV)/wheels box2d-py==2.3.8
	touch $@

$(VENV)/.dev: $(VENV)/.base $(VENV)/.wheels
	$(PIP) --no-compile --find-links $(VENV)/wheels --editable ".[dev]"
	$(PIP) --no-deps hydra-ray-launcher
	touch $@

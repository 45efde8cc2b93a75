# The first Python here that is new enough; choose another with `make PYTHON=...`.
NEW_ENOUGH = import sys; sys.exit(sys.version_info < (3, 11))
ALL_PYTHONS = $$(IFS=:; for folder in $$PATH; do (cd "$$folder" 2>/dev/null && echo python3.??); done)
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11 $(ALL_PYTHONS) python; do \
	$$p -c '$(NEW_ENOUGH)' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m scripts.install
# Two workers, with a core each, and one hash seed so that they name the tests alike.
# The tests start many processes, which share bytecode.
PYTEST = PYTHONDONTWRITEBYTECODE= PYTHONHASHSEED=0 OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

.PHONY: run test test-slow lint check dev llama gpu benchmark

run: | $(BIN)/pip  ## Open the app; pass arguments as ARGS="reflect -m smollm2-360m"
	@$(INSTALL) run
	@$(BIN)/tuichat $(ARGS)

test: dev  ## Tests for llama.cpp are skipped until `make llama`
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: dev  ## Tests on real servers and larger weights
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -m slow $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint test

dev: | $(BIN)/pip  ## Install all but llama.cpp, with the development tools
	@$(INSTALL) dev

llama: | $(BIN)/pip  ## Install llama.cpp now, or replace one that leaves the GPU unused or reads no pictures
	@$(INSTALL) llama

gpu: | $(BIN)/pip  ## Choose the builds of PyTorch and llama.cpp again, for this machine's driver
	@$(INSTALL) gpu

benchmark: llama dev  ## Compare with the bare engine and with peers: speed, or ARGS="--only accuracy"
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "tuichat needs Python 3.11 or later, and none is on the PATH."; exit 1; }
	@echo "Making a virtual environment in $(VENV)."
	@$(PYTHON) -m venv $(VENV)

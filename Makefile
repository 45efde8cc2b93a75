# The first Python here that is new enough; choose another with `make PYTHON=...`.
NEW_ENOUGH = import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11; do \
	$$p -c '$(NEW_ENOUGH)' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: run test test-slow lint check llama benchmark

run: $(VENV)/.installed  ## Open the app; pass arguments as ARGS="reflect -m smollm2-360m"
	@test -e $(VENV)/.llama-failed || scripts/install-llama $(VENV) || \
		echo "Starting without llama.cpp. To try the build again: make llama"
	@$(BIN)/tuichat $(ARGS)

test: $(VENV)/.installed-dev  ## Tests for llama.cpp are skipped until it is built
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -m "not slow" $(ARGS)  # tests start many processes, which share bytecode

test-slow: $(VENV)/.installed-dev  ## Tests on real servers and larger weights
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -m slow $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint test

llama: $(VENV)/.installed  ## Build llama.cpp, for CUDA if the toolkit and a GPU are here
	@scripts/install-llama $(VENV)

benchmark: llama $(VENV)/.installed-dev  ## Compare with the bare engine and with peers: speed, or ARGS="--only accuracy"
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "tuichat needs Python 3.11 or later, and none is on the PATH."; exit 1; }
	@echo "Making a virtual environment in $(VENV)."
	@$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing tuichat. The first time, PyTorch makes this a download of some gigabytes."
	@$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing tuichat and its development tools."
	@$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.installed

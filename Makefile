PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: run demo test lint live agents bench faults lock

run: $(VENV)/.has-litellm
	@exec $(BIN)/callmend serve

demo: $(VENV)/.has-litellm
	@$(BIN)/callmend demo

test: $(VENV)/.has-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Against the model server at CALLMEND_UPSTREAM.
live: $(VENV)/.has-dev
	$(BIN)/python -m tests.live $(ARGS)

# Real coding agents, installed in AGENTS as docs/architecture.md says. Needs Linux.
AGENTS ?= ../agents
agents: $(VENV)/.has-dev
	$(BIN)/python -m tests.agents $(AGENTS) $(ARGS)

bench: $(VENV)/.has-dev
	$(BIN)/python -m tests.bench.proxy $(ARGS)

faults: $(VENV)/.has-dev
	$(BIN)/python -m tests.faults $(ARGS)

lock:
	uv pip compile --quiet --universal --all-extras --python-version 3.11 --no-header --no-annotate pyproject.toml -o requirements.lock

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("callmend needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-litellm: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[litellm]'
	@touch $@

$(VENV)/.has-dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[litellm,otel,dev]'
	@# instructor asks for an older jiter than callmend needs, and runs on the newer one.
	$(BIN)/pip install --quiet --no-deps instructor==1.18.0
	@touch $@ $(VENV)/.has-litellm

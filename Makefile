PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
PIN := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: help demo demo-down test lint test-local test-e2e test-heavy image generate requirements bench fuzz soak

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "%-14s%s\n", $$1, $$2}'

demo: $(READY) ## Train on a throwaway cluster and read the curve back; KEEP=1 leaves it up
	@$(BIN)/python -m dev.demo $(if $(filter-out 0,$(KEEP)),--keep)

demo-down: $(READY) ## Stop what `make demo KEEP=1` left up
	@$(BIN)/python -m dev.node down

test: $(READY) ## Lint, then every tier of tests but the heavy one
	@$(BIN)/python -m dev.system
	@# The first image build mostly waits for downloads, so it overlaps the other checks.
	@$(MAKE) --no-print-directory --jobs=2 image lint test-local
	@$(MAKE) --no-print-directory test-e2e

lint: $(READY) ## Style, types and the layering of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-local: $(READY) ## Unit tests, and tests on a real API server and real S3 servers
	$(BIN)/pytest --quiet --numprocesses=auto --maxprocesses=4 --dist=loadfile tests/unit tests/integration

test-e2e: $(READY) ## Tests on a real node (Linux, root)
	$(BIN)/pytest --verbose --durations=10 tests/e2e

test-heavy: $(READY) ## Tests with the training frameworks
	$(BIN)/pytest tests/heavy

image: $(READY) ## Build the image that the throwaway node runs
	@$(BIN)/python -m dev.images

generate: $(READY) ## Rewrite the CRDs and the reference from the models
	$(BIN)/python -m dev.generate

requirements: $(READY) ## Pin the dependencies again after a change to pyproject.toml
	$(PIN) pyproject.toml --output-file requirements/image.txt
	$(PIN) pyproject.toml --group dev --constraints requirements/image.txt --output-file requirements/dev.txt
	echo mlflow | $(PIN) - --output-file requirements/mlflow.txt

bench: $(READY) ## Measure against peers
	@# The image has bytecode. Without it, each start of ours would cost half a second more.
	$(BIN)/python -m compileall -qq -j0 operator $(VENV)/lib || true
	$(BIN)/python -m benchmarks

fuzz: $(READY) ## Fuzz the parsers
	$(BIN)/python -m fuzz

soak: $(READY) ## Run jobs on a real node while things fail
	$(BIN)/python -m benchmarks.soak

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: set PYTHON=")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint requirements/dev.txt uv

$(READY): requirements/dev.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --system-certs --python $(VENV) --requirements requirements/dev.txt --editable .
	@touch $@

# Each target sets up what it needs in .venv. Pass options with ARGS, as in: make test ARGS=tests/store
PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
INSTALLED := .venv/installed
DATA ?= ../shared/data

.PHONY: demo test lint bench faults paper vm schema

demo: $(INSTALLED)
	$(BIN)/tmsrd demo $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses=3 --dist=loadfile $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

faults: $(INSTALLED)
	$(BIN)/python tests/faults/full.py $(ARGS)

paper: $(INSTALLED)
	$(BIN)/python -m benchmarks.paper $(DATA)
	$(BIN)/python -m benchmarks.federated $(DATA)

vm:
	systemd/vm/run.sh

schema: $(INSTALLED)
	$(BIN)/python -P -m tmsrd.config.schema > tmsrd/config/tmsrd.schema.json

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --disable-pip-version-check --constraint constraints.txt --editable '.[demo,dev,federation]'
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tmsrd needs Python 3.11: make PYTHON=path/to/it")'
	$(PYTHON) -m venv .venv

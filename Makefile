PYTHON ?= python3
BIN := .venv/bin
# On a GPU node with no network, name a Python that has mvseg[dev]: make test-gpu bench-gpu GPU_PYTHON=python3
GPU_PYTHON ?= $(BIN)/python
GPU_SETUP := $(if $(filter $(BIN)/python,$(GPU_PYTHON)),.venv/has-dev)

.PHONY: demo test lint docs test-gpu bench bench-scale bench-gpu kills accuracy pretraining clicks robustness

demo: .venv/has-core
	$(BIN)/mvseg demo

test: .venv/has-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/has-core
	$(BIN)/python docs/make_options.py

test-gpu: $(GPU_SETUP)
	$(GPU_PYTHON) -m pytest tests/training/test_cuda.py

bench: .venv/has-bench
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.many_cores

bench-scale: .venv/has-core
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.many_scenes

bench-gpu: $(GPU_SETUP)
	$(GPU_PYTHON) -m benchmarks.training

kills: .venv/has-core
	$(BIN)/python -m benchmarks.kills

accuracy: .venv/has-core
	$(BIN)/python -m benchmarks.accuracy $(if $(REPLICA),--replica '$(REPLICA)')

pretraining: .venv/has-core
	$(BIN)/python -m benchmarks.pretraining $(if $(REPLICA),--replica '$(REPLICA)')

clicks: .venv/has-dev
	$(BIN)/python -m benchmarks.annotating
	$(BIN)/python -m benchmarks.clicks $(if $(REPLICA),--replica '$(REPLICA)')

robustness: .venv/has-core
	$(BIN)/python -m benchmarks.robustness

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mvseg needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter core,$*),,[$*])'
	@touch $@

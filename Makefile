PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
TEST_EXTRAS := dev,litert,serving,multiagent,box2d,atari,mujoco,smax,sumo,tune,video
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadgroup

.PHONY: demo test test-all lint

demo: $(VENV)/installed
	$(BIN)/python -m tfrl.train --export saved_models/demo
	$(BIN)/python -m tfrl.evaluate saved_models/demo

test: lint
	$(PYTEST) -m "not slow"

test-all: lint
	$(PYTEST)

# mypy and import-linter need export/ inside tfrl/, as it is once installed.
lint: $(VENV)/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/staged && mkdir -p build/staged
	cp -R tfrl pyproject.toml build/staged/ && cp -R export build/staged/tfrl/
	cd build/staged && $(BIN)/mypy --cache-dir ../../.mypy_cache tfrl
	cd build/staged && $(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/installed-for-tests: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile -e ".[$(TEST_EXTRAS)]"
	touch $@ $(VENV)/installed

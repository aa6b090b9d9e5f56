PYTHON ?= python3
VENV ?= .venv
# uv installs the test packages in a third of the time, but ignores pip's configuration.
INSTALLER ?= pip
BIN := $(abspath $(VENV))/bin
TEST_EXTRAS := dev,litert,micro,serving,multiagent,box2d,atari,mujoco,gymnax,brax,smax,sumo,fmu,minari,tune,video
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadgroup
TF_AGENTS_VENV := $(VENV)-tf-agents
TF_AGENTS_PYTHON := $(abspath $(TF_AGENTS_VENV))/bin/python
OLD_MICRO_VENV := $(VENV)-old-micro
SITE_PACKAGES := -c "import sysconfig; print(sysconfig.get_path('purelib'))"

# The tests start many processes, and each would otherwise compile TensorFlow's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test test-all test-quick test-export test-tfrl test-tf-agents lint docs

demo: $(VENV)/installed
	$(BIN)/python -m tfrl.train --export saved_models/demo
	$(BIN)/python -m tfrl.evaluate saved_models/demo

# In `check` and `test`, pytest takes one of the two jobs. The other targets run one after another beside it.
check: $(VENV)/installed-for-tests
	$(MAKE) -j2 test-quick lint test-export

test: $(VENV)/installed-for-tests
	$(MAKE) -j2 test-tfrl lint docs test-tf-agents MARKS="not slow"

test-all: lint docs test-tfrl test-tf-agents

test-quick: $(VENV)/installed-for-tests
	$(PYTEST) -p tests.quick -m "not slow" -r fE

test-export: $(VENV)/installed-for-tests
	rm -rf build/check
	$(BIN)/python -m tfrl.train --steps 20000 --out build/check/run --export build/check/model

test-tfrl: $(VENV)/installed-for-tests $(OLD_MICRO_VENV)/installed
	$(PYTEST) -m "$(MARKS)"

test-tf-agents: $(VENV)/installed-for-tests
	@if $(BIN)/python -c "import sys; sys.exit(sys.version_info[:2] != (3, 11))"; then \
		$(MAKE) $(TF_AGENTS_VENV)/installed && \
		TF_USE_LEGACY_KERAS=1 $(TF_AGENTS_PYTHON) -m pytest tests/with_tf_agents -m "$(MARKS)"; \
	else echo "Skipped the TF-Agents tests: tf-agents installs only on Python 3.11."; fi

# mypy and import-linter need export/ inside tfrl/, as it is once installed.
lint: $(VENV)/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/staged && mkdir -p build/staged
	cp -R tfrl pyproject.toml build/staged/ && cp -R export build/staged/tfrl/
	cd build/staged && $(BIN)/mypy --cache-dir ../../.mypy_cache tfrl
	cd build/staged && $(BIN)/lint-imports --no-cache

# A link to a missing page, heading or file is a warning, and any warning fails the build.
docs: $(VENV)/installed-for-tests
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/site
	cp build/site/README.html build/site/index.html

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/installed-for-tests: setup.cfg | $(BIN)/python
ifeq ($(INSTALLER),uv)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -e ".[$(TEST_EXTRAS)]"
else
	$(BIN)/python -m pip install --quiet --no-compile -e ".[$(TEST_EXTRAS)]"
endif
	touch $@ $(VENV)/installed

# tf-agents holds back packages that mypy needs. This environment has only what differs, and borrows the rest.
$(TF_AGENTS_VENV)/installed: $(VENV)/installed-for-tests
	$(BIN)/python -m venv --clear --without-pip $(TF_AGENTS_VENV)
	$(BIN)/python $(SITE_PACKAGES) > "$$($(TF_AGENTS_PYTHON) $(SITE_PACKAGES))/borrowed.pth"
	sed -n '/^tf-agents =/,/^[a-z]/s/^ //p' setup.cfg > $(TF_AGENTS_VENV)/extra.txt
	$(TF_AGENTS_PYTHON) -m pip install --quiet --no-compile --no-warn-conflicts -r $(TF_AGENTS_VENV)/extra.txt
	touch $@

# The oldest LiteRT Micro that is published, which stands for boards' libraries. It is built only for this Python.
$(OLD_MICRO_VENV)/installed: $(VENV)/installed-for-tests
	mkdir -p $(OLD_MICRO_VENV)
	if $(BIN)/python -c "import sys, sysconfig; sys.exit((sys.version_info[:2], sysconfig.get_platform()) != ((3, 11), 'linux-x86_64'))"; then \
		$(BIN)/python -m venv --clear --without-pip $(OLD_MICRO_VENV) && \
		$(BIN)/python -m pip --python $(OLD_MICRO_VENV)/bin/python install --quiet --no-deps tflite-micro==0.dev20231010131554 "numpy<2"; fi
	touch $@

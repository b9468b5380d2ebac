PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
TEST_EXTRAS := atari,box2d,dev,minari,minigrid,mpe,mujoco,onnx,optuna,slurm,tensorboard,text,video

# The tests start Python hundreds of times, and each start would compile rlrun anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow lint docs constraints

# Overrides go in ARGS: make run ARGS="algo=a2c seed=1"
run: $(VENV)/.installed
	$(BIN)/python -m rlrun $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 $(ARGS)

test-slow: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -m slow $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/python docs/generate.py

# The ray extra needs cloudpickle 2, so that pin is a range.
constraints: $(VENV)/.installed-dev
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//; s/^cloudpickle==/cloudpickle>=2.2.1,<=/' > constraints.txt

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) -e ".[$(TEST_EXTRAS)]"
	touch $@

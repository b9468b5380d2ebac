PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
TEST_EXTRAS := box2d,dev,mpe,mujoco,onnx,optuna,slurm,video

.PHONY: run test test-slow lint docs constraints

# Overrides go in ARGS: make run ARGS="algo=a2c seed=1"
run: .venv/.installed
	$(BIN)/python -m rlrun $(ARGS)

test: .venv/.installed-dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 $(ARGS)

test-slow: .venv/.installed-dev
	$(BIN)/python -m pytest -q -m slow $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed
	$(BIN)/python -m rlrun.config.reference > docs/config.md

constraints: .venv/.installed-dev
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) -e .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(INSTALL) -e ".[$(TEST_EXTRAS)]"
	touch $@

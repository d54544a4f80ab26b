# TORCH=v100 installs a build of torch that has kernels for the V100, and TORCH=latest goes back. .venv keeps the choice.
# PYTHON=PATH names the interpreter for .venv. By default, it is found or downloaded.
export TORCH PYTHON

BIN := .venv/bin
# Worker processes each get one thread, so that they don't fight over the cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest
COMPILE := uv pip compile pyproject.toml --all-extras --upgrade --quiet --no-annotate \
	--python-version $(shell cat .python-version) --python-platform x86_64-manylinux_2_28 \
	--custom-compile-command "make constraints"

.PHONY: demo test install constraints

demo: install
	$(BIN)/python cli.py fit --config demo.yaml

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(PYTEST) -n auto --maxprocesses 4 --dist worksteal

install:
	@sh tools/install.sh

# Pins the latest release of every package. torch 2.10 is the last default build with kernels for the V100.
constraints:
	$(COMPILE) --output-file constraints.txt
	printf 'torch==2.10.*\ntorchaudio==2.10.*\n' | $(COMPILE) --constraints - --output-file constraints-v100.txt

# Every target sets up what it needs in .venv first.
PYTHON ?= python3
BIN := .venv/bin

# What `make NAME` is short for. obligations/measurements.toml says what each is.
MEASUREMENTS := $(shell sed -n 's/^\[measurements\.\(.*\)\]/\1/p' obligations/measurements.toml)
SHORT := $(filter-out gpu mutation,$(MEASUREMENTS))

.PHONY: test demo lint gate measure benchmark gpu mutation thorough kernels figures record $(SHORT)

test: .venv/dev
	$(BIN)/pytest -q -n auto --maxprocesses 8

demo: .venv/demo
	$(BIN)/python examples/digits/demo.py

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gate: .venv/dev
	$(BIN)/tokitai-prove gate

# It installs what they need, measures and stamps them, and writes their figures into the docs.
measure: .venv/dev
	TOKITAI_VENV="$(CURDIR)/.venv" artifacts/reproduce --only $(NAME)

$(SHORT):
	$(MAKE) measure NAME=$@

benchmark:
	$(MAKE) measure NAME="speed exact"

# On a machine with a GPU: the tests on the hardware, then the benchmark. For AMD, install PyTorch
# for ROCm into .venv first, and say GPU_NEEDS=torch.
GPU_NEEDS ?= torch pycuda
gpu: .venv/dev
	$(BIN)/pip install --quiet $(GPU_NEEDS)
	$(BIN)/tokitai-prove measure gpu

mutation:
	$(MAKE) measure NAME=$@
	$(MAKE) thorough

# The tests again, with all their sweeps and with all their C optimised.
thorough: .venv/dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 --thorough

kernels: .venv/dev
	$(BIN)/python artifacts/headline.py

figures: .venv/dev
	$(BIN)/python artifacts/figures.py

# After any change to proofs/ or to a statement: replay, and write proofs/replay.json.
record: .venv/dev
	$(BIN)/python -c 'from tokitai_verify.provers import lean; lean.write_release_record()'

.venv/dev .venv/demo: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$(@F)]'
	touch $@

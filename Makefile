# Every target sets up what it needs in .venv first.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: test demo lint benchmark mutation record

test: .venv/dev
	$(BIN)/pytest -q -n auto --maxprocesses 8

demo: .venv/demo
	$(BIN)/python examples/digits/demo.py

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/dev
	$(BIN)/python artifacts/benchmark.py
	$(BIN)/python artifacts/exact_benchmark.py

mutation: .venv/dev
	$(BIN)/python artifacts/mutation.py

# After any change to proofs/ or to a statement: replay, and write proofs/replay.json.
record: .venv/dev
	$(BIN)/python -c 'from tokitai_verify.provers import lean; lean.write_release_record()'

.venv/dev .venv/demo: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$(@F)]'
	touch $@

# Every target sets up what it needs in .venv first.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: layers test demo lint benchmark covers tuning sparse gpu kernels mutation networks equivalence rules gradients pairs nodes record elementary tutorial training
.PHONY: learners checkpoints killed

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

# What restriction, gluing and cover-wise ops cost. It writes artifacts/covers_speed.json.
covers: .venv/dev
	$(BIN)/python artifacts/covers_benchmark.py

# On a machine with a GPU: the tests on the hardware, then the benchmark. For AMD, install PyTorch
# for ROCm into .venv first, and say GPU_NEEDS=torch.
GPU_NEEDS ?= torch pycuda
gpu: .venv/dev
	$(BIN)/pip install --quiet $(GPU_NEEDS)
	$(BIN)/python artifacts/gpu_benchmark.py

# Sheaf Laplacians beside SciPy, and Betti numbers beside GUDHI.
sparse: .venv/dev
	$(BIN)/python artifacts/sparse_benchmark.py

layers: .venv/dev
	$(BIN)/python artifacts/layers_benchmark.py

tutorial: .venv/dev
	$(BIN)/python examples/gemm/race.py

# How far the untuned choices are from the best that tuning finds. It writes artifacts/tuning.json.
tuning: .venv/dev
	$(BIN)/python artifacts/tuning_benchmark.py

kernels: .venv/dev
	$(BIN)/python artifacts/headline.py

# The mutants; and the tests again, with all their sweeps and with all their C optimised.
mutation: .venv/dev
	$(BIN)/python artifacts/mutation.py
	$(BIN)/pytest -q -n auto --maxprocesses 8 --thorough

# It downloads three public models, and exports them into .venv/models. timm goes without torchvision.
networks: .venv/dev
	$(BIN)/pip install --quiet torch transformers onnxscript pillow
	$(BIN)/pip install --quiet --no-deps timm
	$(BIN)/python artifacts/networks_export.py .venv/models
	$(BIN)/python artifacts/networks.py .venv/models

# equiv on reported miscompiles, on what four optimisers make of two networks, and on their mutants.
equivalence: .venv/dev
	$(BIN)/pip install --quiet torch transformers onnxscript onnxsim pillow
	$(BIN)/pip install --quiet --no-deps timm
	$(BIN)/python artifacts/networks_export.py .venv/models --only minilm
	$(BIN)/python artifacts/networks_export.py .venv/models --only resnet18
	$(BIN)/python artifacts/equivalence_models.py .venv/models
	$(BIN)/python artifacts/equivalence.py .venv/models

# A training step beside eager PyTorch, and the accuracy on digits. It writes artifacts/training.json.
training: .venv/dev
	$(BIN)/pip install --quiet torch
	$(BIN)/python artifacts/training_benchmark.py

# The catalogue of rewrite rules, each from an empty cache. It writes artifacts/rules.json.
rules: .venv/dev
	$(BIN)/python artifacts/rules.py

# Every derivative beside PyTorch's. It writes artifacts/gradients.json and tests/data/gradients.npz.
gradients: .venv/dev
	$(BIN)/pip install --quiet torch
	$(BIN)/python artifacts/gradients.py

# Generated pairs of programs: none may be both proved and seen to differ.
pairs: .venv/dev
	$(BIN)/python artifacts/equivalence_pairs.py

# ONNX's own node tests, through proved and compiled kernels.
nodes: .venv/dev
	$(BIN)/python artifacts/node_tests.py

# 100 steps of each learner beside PyTorch's.
learners: .venv/dev
	$(BIN)/pip install --quiet torch
	$(BIN)/python artifacts/learners.py

# A 1 GB checkpoint beside safetensors. It needs 2 GB of disk here while it runs.
checkpoints: .venv/dev
	$(BIN)/python artifacts/checkpoint_benchmark.py

# Training that is killed 20 times must end with the bytes of an unbroken run.
killed: .venv/dev
	$(BIN)/python artifacts/killed.py

# After any change to an elementary function: try every f32, and write artifacts/elementary.json.
elementary: .venv/dev
	$(BIN)/python artifacts/elementary.py

# After any change to proofs/ or to a statement: replay, and write proofs/replay.json.
record: .venv/dev
	$(BIN)/python -c 'from tokitai_verify.provers import lean; lean.write_release_record()'

.venv/dev .venv/demo: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$(@F)]'
	touch $@

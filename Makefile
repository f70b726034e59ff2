PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.mmfractal-installed
KERNEL_SOURCES := $(wildcard kernels/*.py kernels/*/*.h kernels/*/*.cpp kernels/*/*.cu*)
LACKS_NVCC := from kernels.build_cuda import lacks_nvcc_for_gpu as f; raise SystemExit(not f())

.PHONY: install quickstart lint test gpu-check

install: $(INSTALLED)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# NVIDIA's compiler wheel comes after PyTorch, whose requirements fix its release.
# MMEngine requires opencv-python, which cannot be imported without libGL. The headless
# build of the same module works everywhere.
$(INSTALLED): setup.py pyproject.toml $(KERNEL_SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev]'
	if $(BIN)/python -c '$(LACKS_NVCC)'; then \
		$(BIN)/python -m pip install 'cuda-toolkit[nvcc]' && \
		$(BIN)/python -m pip install --no-deps --editable .; \
	fi
	$(BIN)/python -m pip uninstall --yes opencv-python opencv-python-headless
	$(BIN)/python -m pip install opencv-python-headless
	touch $@

# DATA travels in the environment, so that no shell reads it as code.
quickstart: export QUICKSTART_DATA := $(value DATA)
quickstart: install
	$(BIN)/python tools/quickstart.py $${QUICKSTART_DATA:+--data "$$QUICKSTART_DATA"}

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Two single-threaded workers finish sooner than one with two threads.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# Installs nothing: it runs with the project's environment if there is one, or else with PYTHON.
gpu-check:
	$(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON)) tools/gpu_check.py $(ARGS)

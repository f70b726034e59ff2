PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST_PYTHON ?= python3.10
NEWEST_PYTHON ?= python3.13
RANGE ?= build/range
INSTALLED := $(VENV)/.mmfractal-installed
KERNEL_SOURCES := $(wildcard kernels/*.py kernels/*/*.h kernels/*/*.cpp kernels/*/*.cu*)
LACKS_NVCC := from kernels.build_cuda import lacks_nvcc_for_gpu as f; raise SystemExit(not f())
CUDA_LIBRARY := mmfractal/ops/libmmfractal_cuda.so
HAS_DRIVER := $(shell command -v nvidia-smi)
# Only a machine with a GPU needs its CUDA library completed before anything runs.
READY := $(if $(HAS_DRIVER),install,$(INSTALLED))

# Only the modules that are used get compiled, at their first import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install packages cuda-library quickstart lint docs pytest test test-all test-range gpu-check
.PHONY: test-oldest test-newest

# NVIDIA's compiler wheels come after PyTorch, whose requirements fix their release. Alone, the extra
# nvcc of CUDA 13.0.2 takes the newest nvvm and crt, whose output it cannot assemble.
install: $(INSTALLED)
	if $(BIN)/python -c '$(LACKS_NVCC)'; then $(BIN)/python -m pip install 'cuda-toolkit[nvcc,nvvm,crt]'; fi
	$(BIN)/python -m kernels.build_cuda --if-needed $(CUDA_LIBRARY)

# Without a GPU, these should not wait for every architecture. `make install` then builds them all.
quickstart test: export TORCH_CUDA_ARCH_LIST ?= $(if $(HAS_DRIVER),,8.0+PTX)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# pip uses one core, so the CUDA library is compiled beside it.
$(INSTALLED): setup.py pyproject.toml $(KERNEL_SOURCES) | $(BIN)/python
	$(MAKE) --jobs 2 packages cuda-library
	touch $@

# MMEngine requires opencv-python, which cannot be imported without libGL. The headless
# build of the same module works everywhere.
headless_opencv = $(1)/python -m pip uninstall --yes opencv-python opencv-python-headless \
	&& $(1)/python -m pip install --no-compile opencv-python-headless

packages: | $(BIN)/python
	$(BIN)/python -m pip install --upgrade pip
	MMFRACTAL_CUDA=0 $(BIN)/python -m pip install --no-compile --editable '.[dev]'
	$(call headless_opencv,$(BIN))

cuda-library: | $(BIN)/python
	$(BIN)/python -m kernels.build_cuda $(CUDA_LIBRARY)

# DATA travels in the environment, so that no shell reads it as code.
quickstart: export QUICKSTART_DATA := $(value DATA)
quickstart: $(READY)
	$(BIN)/python tools/quickstart.py $${QUICKSTART_DATA:+--data-root "$$QUICKSTART_DATA"}

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Strict, so a dead link fails.
docs: $(READY)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# Two single-threaded workers finish sooner than one with two threads.
pytest: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

test: $(READY)
	$(MAKE) --jobs 2 lint pytest docs

# Adds the slow tests, and every paper config at its full size.
test-all:
	MMFRACTAL_ALL_CONFIGS=1 $(MAKE) test ARGS="-m '' $(ARGS)"

# The tests at both ends of the supported range. Both import the checkout, with the kernels that
# `install` built; the package is installed for its requirements and its start-up hook.
test-range: test-oldest test-newest
test-oldest: END = $(OLDEST_PYTHON) torch==2.10.0 torchvision==0.25.0
test-newest: END = $(NEWEST_PYTHON) torch==2.14.1 torchvision==0.29.1
test-oldest test-newest: test-%: $(READY)
	$(firstword $(END)) -m venv $(RANGE)/$*
	CXX=none $(RANGE)/$*/bin/pip install --no-compile '.[dev]' $(wordlist 2,3,$(END))
	$(call headless_opencv,$(RANGE)/$*/bin)
	OMP_NUM_THREADS=1 $(RANGE)/$*/bin/pytest --numprocesses 2 --dist loadfile $(ARGS)

# Installs nothing: it runs with the project's environment if there is one, or else with PYTHON.
gpu-check:
	$(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON)) tools/gpu_check.py $(ARGS)

# Each target works alone on a fresh Debian machine, and installs what it lacks.
VENV ?= .venv
BUILD ?= build
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 600
SOAK_SECONDS ?= 600

PYTHON := $(abspath $(VENV))/bin/python
export EBB_BUILD_DIR := $(abspath $(BUILD))
export PYTHONPATH := $(EBB_BUILD_DIR)/python

ENGINE_PACKAGES := g++ cmake ninja-build ccache libcli11-dev libfmt-dev libhwy-dev libzip-dev \
  libprotozero-dev libre2-dev nlohmann-json3-dev zlib1g-dev
TEST_PACKAGES := openmpi-bin pkgconf python3-dev python3-venv libgmock-dev librapidcheck-dev libbenchmark-dev
FUZZ_PACKAGES := clang-19 libclang-rt-19-dev llvm-19 python3-venv
AARCH64_LIBRARIES := libstdc++-12-dev libfmt-dev libhwy-dev libzip-dev libprotozero-dev nlohmann-json3-dev \
  libre2-dev zlib1g-dev libcli11-dev libgmock-dev librapidcheck-dev libbenchmark-dev libpython3-dev python3
AARCH64_WHEELS := hypothesis ml_dtypes nanobind numpy onnx onnxruntime pytest
AARCH64_TESTS ?= tests/ops tests/graph tests/cpu tests/formats/onnx/test_onnx_conformance.py \
  tests/formats/onnx/test_onnx_microsoft.py tests/runtime/test_state.py
# qemu-user 7 aborts if a forked child starts a thread, and its own memory counts as resident.
BEYOND_QEMU := *Fork*:*ReleasingMemory*
# One starts the command, which only qemu could run, and one needs PyTorch.
ONLY_ON_HOST := test_verify_checks_packed_graphs or test_relative_position_bias
RACE_TESTS ?= tests/graph tests/cpu tests/nn/test_embedding_bag.py tests/runtime/test_run_async.py \
  tests/runtime/test_state.py
LINT_PACKAGES := clang-format-19 clang-tidy-19

CONFIGURE = cmake -S . -B $(BUILD) -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache --log-level=WARNING $(CMAKE_FLAGS)
STRICT := -DCMAKE_COMPILE_WARNING_AS_ERROR=ON
COMPILE = cmake --build $(BUILD) -j $(JOBS)
CXX_FILES = $(shell find include src cli python tests bench examples fuzz -name '*.cc' -o -name '*.cu' -o -name '*.[ch]')

.PHONY: help setup install dist run demo test test-peers test-cuda test-cuda-host test-packages test-aarch64 test-clang test-sanitizers test-races fuzz soak api bench lint format command configure build
.NOTPARALLEL:

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 18

setup: ## install what testing, linting, fuzzing and benchmarks need
	@tools/apt-install $(ENGINE_PACKAGES) $(TEST_PACKAGES) $(FUZZ_PACKAGES) $(LINT_PACKAGES) chromium
	@tools/pip-install $(VENV) build test peers lint

install: ## install the Python module and the command into VENV
	@tools/apt-install $(ENGINE_PACKAGES) python3-dev python3-venv
	@tools/pip-install $(VENV) build
	$(PYTHON) -m pip install .

# The wheel is built from the source distribution, and then takes in the shared libraries that it needs.
dist: ## write a source distribution and a self-contained wheel to dist/
	@tools/apt-install $(ENGINE_PACKAGES) dpkg-dev python3-dev python3-venv
	@tools/pip-install $(VENV) dist
	@tools/build-libzip $(EBB_BUILD_DIR)-libzip
	rm -rf dist
	$(PYTHON) -m build --config-setting cmake.define.ZIP_LIBRARY=$(EBB_BUILD_DIR)-libzip/libzip.a
	PATH="$(dir $(PYTHON)):$$PATH" auditwheel repair --wheel-dir dist dist/*-linux_*.whl
	rm dist/*-linux_*.whl

run: command ## build the command, and classify ten handwritten digits
	$(BUILD)/cli/ebb run examples/digits/digits.onnx --input examples/digits/samples.npz

demo: build ## train a small reversible language model: make demo TEXT=FILE
	$(PYTHON) examples/reversible_lm.py $(TEXT)

cuda: override CMAKE_FLAGS += -DEBB_CUDA=ON
cuda: configure ## build the CUDA back end, and a command and a module that load it
	$(COMPILE) --target _ebb ebb_cli ebb_cuda

test: build ## run the tests, those of kernels on every instruction set
	@tools/pip-install $(VENV) test
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure
	$(PYTHON) -m pytest -q

test-peers: build ## compare large pretrained models with other engines; downloads 4 GB
	@tools/apt-install chromium
	@tools/pip-install $(VENV) test peers language-peers classical-peers
	$(PYTHON) -m pytest -q tests/peers

test-cuda: override CMAKE_FLAGS += -DEBB_CUDA=ON
test-cuda: configure ## compare the CUDA back end with the CPU's on a GPU
	@tools/pip-install $(VENV) test
	$(COMPILE) --target _ebb ebb_cli ebb_cuda
	$(UNDER) $(PYTHON) -m pytest -q tests/cuda

# Ebb opens the back end by its file's name, so the search path puts the emulated one in its place.
test-cuda-host: override CMAKE_FLAGS += -DEBB_CUDA=ON
test-cuda-host: configure ## run the same tests on an emulated GPU, which needs only the CUDA toolkit
	@tools/pip-install $(VENV) test
	$(COMPILE) --target _ebb ebb_cli ebb_cuda_emulated test_cuda_emulator
	$(BUILD)/tests/cuda/test_cuda_emulator --gtest_brief=1
	LD_LIBRARY_PATH=$(EBB_BUILD_DIR)/tests/cuda $(PYTHON) -m pytest -q --capture=sys tests/cuda

test-packages: dist ## install the wheel and a git URL in clean environments, and use add_subdirectory
	@tools/pip-install $(VENV) test
	$(PYTHON) -m pytest -q tests/packages

test-aarch64: ROOT = $(EBB_BUILD_DIR)-aarch64-root
test-aarch64: ## cross-build for aarch64, and run the tests of kernels and models under qemu-user
	@tools/apt-install cmake ninja-build ccache g++-aarch64-linux-gnu qemu-user python3-venv
	@tools/pip-install $(VENV) build
	@PYTHON=$(PYTHON) tools/make-aarch64-root $(ROOT) "$(AARCH64_LIBRARIES)" "$(AARCH64_WHEELS)"
	$(CONFIGURE) -B $(BUILD)-aarch64 --toolchain cmake/aarch64.cmake -DCMAKE_SYSROOT=$(ROOT) $(STRICT) \
	  -DEBB_BUILD_PYTHON=ON -DEBB_BUILD_TESTS=ON -DPython_EXECUTABLE=$(ROOT)/python \
	  -DPython_INCLUDE_DIR=$$(echo $(ROOT)/usr/include/python3.*)
	cmake --build $(BUILD)-aarch64 -j $(JOBS)
	GTEST_FILTER='-$(BEYOND_QEMU)' ctest --test-dir $(BUILD)-aarch64 -j $(JOBS) --output-on-failure
	EBB_BUILD_DIR=$(BUILD)-aarch64 $(ROOT)/python -m pytest -q -k "not ($(ONLY_ON_HOST))" $(AARCH64_TESTS)

# File by file, which also shows that each includes what it uses.
test-clang: ## build with Clang, where a warning is an error, and run the tests
	@tools/apt-install clang-19
	$(MAKE) test BUILD=$(BUILD)-clang CMAKE_FLAGS="-DCMAKE_CXX_COMPILER=clang++-19 -DEBB_UNITY=OFF $(STRICT)"

# Python itself is not instrumented, so the sanitizer's runtime has to be loaded first.
test-sanitizers: ## run the tests under ASan and UBSan, in a build of their own
	$(MAKE) build BUILD=$(BUILD)-sanitize CMAKE_FLAGS=-DEBB_SANITIZE=address,undefined
	@tools/pip-install $(VENV) test
	ctest --test-dir $(BUILD)-sanitize -j $(JOBS) --output-on-failure
	EBB_BUILD_DIR=$(BUILD)-sanitize \
	  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:suppressions=$(CURDIR)/tests/addresses.supp \
	  LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	  $(PYTHON) -m pytest -q --capture=sys -m "not memory"

# NumPy and PyTorch keep to one thread, because TSan cannot see how their threads synchronise.
test-races: ## run the C++ tests and the Python tests in RACE_TESTS under TSan, in a build of their own
	$(MAKE) build BUILD=$(BUILD)-races CMAKE_FLAGS=-DEBB_SANITIZE=thread
	@tools/pip-install $(VENV) test
	ctest --test-dir $(BUILD)-races -j $(JOBS) --output-on-failure
	EBB_BUILD_DIR=$(BUILD)-races TSAN_OPTIONS=halt_on_error=1:suppressions=$(CURDIR)/tests/races.supp \
	  OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 \
	  LD_PRELOAD="$$(g++ -print-file-name=libtsan.so) $$(g++ -print-file-name=libstdc++.so)" \
	  $(PYTHON) -m pytest -q --capture=sys -m "not memory" $(RACE_TESTS)

# The seeds come partly from the tests, which import the module.
fuzz: build ## fuzz the readers at once, for FUZZ_SECONDS, in a build of their own
	@tools/apt-install $(FUZZ_PACKAGES)
	@tools/pip-install $(VENV) test
	cmake -S . -B $(BUILD)-fuzz -G Ninja -DCMAKE_CXX_COMPILER=clang++-19 -DEBB_BUILD_FUZZERS=ON --log-level=WARNING
	cmake --build $(BUILD)-fuzz -j $(JOBS) --target fuzzers
	$(PYTHON) fuzz/seeds.py $(BUILD)-fuzz/fuzz/corpus
	EBB_PYTHON=$(PYTHON) PYTHONPATH=$(abspath $(BUILD))/python fuzz/run $(BUILD)-fuzz/fuzz $(FUZZ_SECONDS)

soak: configure ## serve from four threads for SOAK_SECONDS, checking answers, memory and idle CPU
	$(COMPILE) --target bench_soak
	$(BUILD)/bench/bench_soak $(SOAK_SECONDS)

api: build ## rewrite the stubs and the references, and record new public names
	@tools/pip-install $(VENV) lint
	$(PYTHON) tools/write_stubs.py
	$(PYTHON) -m tools.api

bench: override CMAKE_FLAGS += $(if $(filter cuda,$(ONLY)),-DEBB_CUDA=ON)
bench: build ## run every benchmark, or one: make bench ONLY="inference resnet --quick"
	@tools/apt-install fortunes
	@tools/pip-install $(VENV) test peers classical-peers $(if $(filter language,$(or $(ONLY),language)),language-peers)
	$(COMPILE) --target benchmarks
	$(PYTHON) -m bench$(if $(ONLY),.$(ONLY))

lint: configure ## check format, layers, types and C++ pitfalls
	@tools/apt-install $(LINT_PACKAGES)
	@tools/pip-install $(VENV) test lint
	$(PYTHON) tools/check_layers.py
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	@clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(PYTHON) tools/tidy.py $(BUILD) $(JOBS)

format: ## format the sources
	@tools/apt-install clang-format-19 python3-venv
	@tools/pip-install $(VENV) lint
	@clang-format-19 -i $(CXX_FILES)
	$(PYTHON) -m ruff format

command:
	@tools/apt-install $(ENGINE_PACKAGES)
	$(CONFIGURE)
	$(COMPILE) --target ebb_cli

configure:
	@tools/apt-install $(ENGINE_PACKAGES) $(TEST_PACKAGES)
	@tools/pip-install $(VENV) build
	$(CONFIGURE) -DEBB_BUILD_PYTHON=ON -DEBB_BUILD_TESTS=ON -DPython_EXECUTABLE=$(PYTHON)

build: configure ## build the library, the command, the Python module and the tests
	$(COMPILE)

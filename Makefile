# Each target installs what it needs: Debian packages with apt, and Python ones into the cache folder.

CACHE := $(abspath $(or $(STROP_CACHE),$(HOME)/.cache/strop))
VENV := $(CACHE)/venv
BENCH_VENV := $(CACHE)/bench-venv
RKNN_VENV := $(CACHE)/rknn-venv
RAY_VENV := $(CACHE)/ray-venv
BENCH_PYTHON := PYTHONPATH="$(CURDIR)/build/python" $(BENCH_VENV)/bin/python
JOBS := $(shell nproc)

# Lets builds in different folders share their objects.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

# The tests of the CUDA back end need NVRTC and NVIDIA's headers: the toolkit's, or else those of its wheels.
CUDA_VENV := $(CACHE)/cuda-venv
CUDA_WHEELS := $(CUDA_VENV)/cu13
export CUDA_HOME := $(or $(CUDA_HOME),$(patsubst %/include/cuda.h,%,$(wildcard /usr/local/cuda/include/cuda.h)),$(CUDA_WHEELS))

# Both Debian 12 and Ubuntu 24.04 have these versions.
CLANG_FORMAT := clang-format-14
CLANG_TIDY := clang-tidy-16
CXX_FILES = $(shell find src include examples python tests fuzz bench -name '*.cc' -o -name '*.h' -o -name '*.cuh' -o -name '*.c' -o -name '*.[ch]pp')

.PHONY: help wheel bench-api bench-quantize demo test lint bench bench-measurement bench-optimizers fuzz check-all check-asan check-tsan check-models check-install \
	check-arm check-old-x86 check-reports check-rknn check-ray bench-profiling bench-black-box bench-clients bench-serving build configure configure-asan packages venv bench-venv \
	bench-cuda check-cuda cuda-tools
# The builds and the timings each want the whole machine.
.NOTPARALLEL:

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1\t\2/p' Makefile | expand -t 24

demo: configure ## Tune and time a pretrained model, or MODEL=path
	cmake --build build -j $(JOBS) --target strop
	@PATH="$(CURDIR)/build:$(VENV)/bin:$$PATH" tools/demo build/demo.onnx "$$MODEL"

build: configure ## Build build/strop, the Python package in build/python, and the C++ tests
	cmake --build build -j $(JOBS)

test: build ## Run the C++ and Python tests
	@tools/apt-install fish zsh
	ctest --test-dir build --output-on-failure -j $(JOBS)
	$(VENV)/bin/python -m pytest

lint: configure ## Check format, lint and types
	@tools/apt-install $(CLANG_FORMAT) $(CLANG_TIDY)
	@$(CLANG_FORMAT) --dry-run --Werror $(CXX_FILES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	@printf '%s\n' $(filter %.cc,$(CXX_FILES)) | xargs -n 1 -P $(JOBS) $(CLANG_TIDY) -p build --quiet

bench: build bench-venv ## Time Strop beside ONNX Runtime and OpenVINO: every part, or PARTS="int8 start"
	$(BENCH_PYTHON) -m bench.engines $(if $(PARTS),--parts $(PARTS))

bench-cuda: build bench-venv ## On a GPU, check the suite and time it beside torch.compile: every model, or MODELS="resnet50"
	$(BENCH_PYTHON) -m bench.cuda $(MODELS)

bench-optimizers: build bench-venv ## Compare strop optimize with other simplifiers
	$(BENCH_PYTHON) -m bench.optimizers

bench-measurement: build ## Measure the benchmark harness's overhead, and try the gate
	PYTHONPATH="$(CURDIR)/build/python" $(VENV)/bin/python -m bench.measurement harness --write
	PYTHONPATH="$(CURDIR)/build/python" $(VENV)/bin/python -m bench.measurement gate --write

bench-api: build ## Time one call through the C and C++ interfaces
	$(VENV)/bin/python -m bench.api

bench-quantize: build bench-venv ## Compare strop quantize and tune with ONNX Runtime, NNCF and OpenVINO
	@tools/apt-install fortunes fortunes-min
	$(BENCH_PYTHON) -m bench.quantize

bench-serving: build bench-venv ## Compare strop serve with ONNX Runtime behind FastAPI, and soak it for ten minutes
	@tools/apt-install fortunes fortunes-min
	$(BENCH_PYTHON) -m bench.serving $(PARTS) --write

bench-profiling: build bench-venv ## Measure what profiling costs, and how fast a trace is read
	$(BENCH_PYTHON) -m bench.profiling

bench-black-box: build bench-venv ## Judge black-box profiles by the engines' own profilers, and time a scope
	$(BENCH_PYTHON) -m bench.black_box --write

bench-clients: build bench-venv ## Time programs written for ONNX Runtime, on it and on Strop
	$(BENCH_PYTHON) -m bench.clients --write

fuzz: configure-asan venv ## Fuzz the parsers and the engine
	PYTHON=$(VENV)/bin/python fuzz/run

check-all: test check-cuda check-asan check-tsan check-arm check-old-x86 check-models check-ray check-reports check-install ## Run the tests and every slow check

# With STROP_TEST_GPU=1, these run on a real GPU.
EMULATED := $(if $(STROP_TEST_GPU),,CUDA_FORCE_PTX_JIT=1 \
	STROP_CUDA_LIBRARIES=$(CURDIR)/build/tests/emulator:$(CUDA_HOME)/lib64:$(CUDA_HOME)/lib)

check-cuda: build ## Run ONNX's node tests, STROP_CASES and the kernels' trials on the CUDA back end, emulated
	$(EMULATED) XDG_CACHE_HOME=$(CURDIR)/build/cache STROP_GPU_TRIALS=5 build/tests/cpp/kernels_test --gtest_brief=1
	$(VENV)/bin/python -m pytest -m slow

# One build serves the sanitized tests and the fuzzers.
configure-asan: packages
	@tools/apt-install clang libclang-rt-dev
	cmake -S . -B build-asan -G Ninja -DCMAKE_CXX_COMPILER=clang++ -DSTROP_PYTHON=OFF -DSTROP_FUZZ=ON \
		-DSTROP_SANITIZE=address,undefined,fuzzer-no-link --log-level=WARNING

check-asan: configure-asan ## Run the C++ tests under AddressSanitizer and UBSan
	cmake --build build-asan -j $(JOBS) --target cpp_tests
	ctest --test-dir build-asan --output-on-failure -j $(JOBS)

# Debian's gRPC is not instrumented, so ThreadSanitizer cannot see its locks.
check-tsan: build ## Run the session's and the HTTP server's tests under ThreadSanitizer
	@tools/apt-install clang libclang-rt-dev
	cmake -S . -B build-tsan -G Ninja -DCMAKE_CXX_COMPILER=clang++ -DSTROP_PYTHON=OFF -DSTROP_SERVER=ON \
		-DSTROP_SANITIZE=thread
	cmake --build build-tsan -j $(JOBS) --target session_test strop
	ctest --test-dir build-tsan --output-on-failure --no-tests=error -R '^session$$'
	STROP_PROGRAM=$(CURDIR)/build-tsan/strop $(VENV)/bin/python -m pytest \
		$(addprefix tests/python/test_serve_,batching.py http.py operation.py)

# Runs the tests of the build folder $(1) under the emulator $(2).
define emulate
$(2) $(1)/tests/cpp/kernels_test --gtest_brief=1
$(2) $(1)/tests/cpp/stored_cases
endef

check-arm: packages ## Build for aarch64, and run the kernels' tests and STROP_CASES under QEMU
	@tools/apt-install g++-aarch64-linux-gnu qemu-user
	@tools/arm-sysroot $(CACHE)/arm64 $(filter lib% nlohmann%,$(shell cat cmake/packages.txt))
	cmake -S . -B build-arm -G Ninja --toolchain cmake/aarch64.cmake -DCMAKE_SYSROOT=$(CACHE)/arm64 \
		-DSTROP_PYTHON=OFF --log-level=WARNING
	cmake --build build-arm -j $(JOBS) --target kernels_test stored_cases
	$(call emulate,build-arm,qemu-aarch64 -L $(CACHE)/arm64 -cpu neoverse-n1)

# QEMU would warn, for each new thread, of the features that it does not emulate.
HASWELL := Haswell,check=off

check-old-x86: configure ## Run the same under QEMU, as processors without AVX-512 and without AVX
	@tools/apt-install qemu-user
	cmake --build build -j $(JOBS) --target kernels_test stored_cases
	$(call emulate,build,qemu-x86_64 -cpu $(HASWELL))
	$(call emulate,build,qemu-x86_64 -cpu Westmere)

check-models: build bench-venv ## Check real models against ONNX Runtime
	$(BENCH_PYTHON) -m pytest tests/models

check-rknn: build bench-venv ## Check the rk3588 target against Rockchip's compiler
	python3 -m venv $(RKNN_VENV)
	$(RKNN_VENV)/bin/pip install -q --no-deps -r bench/requirements-rknn.txt
	echo $(BENCH_VENV)/lib/*/site-packages > "$$(echo $(RKNN_VENV)/lib/*/site-packages)/torch.pth"
	STROP_RKNN_PYTHON=$(RKNN_VENV)/bin/python $(BENCH_PYTHON) -m pytest tests/models/test_rk3588.py

check-ray: build ## Score a table on a local Ray cluster, and kill a worker midway
	$(call install_requirements,$(RAY_VENV),examples/ray/requirements.txt)
	PYTHONPATH="$(CURDIR)/build/python" $(RAY_VENV)/bin/python -m pytest tests/ray

check-reports: build ## Open the HTML reports in Chromium
	@tools/apt-install chromium fonts-wqy-microhei
	$(VENV)/bin/python -m pytest tests/browser

check-install: wheel ## Install the wheel, the sdist and the last commit into clean environments, and use each
	@tools/apt-install git
	tools/check-install $(VENV)/bin/python dist

# The compiler goes by CMake's name for it, so that ccache has the objects of `make build`.
wheel: packages venv ## Write an sdist and a self-contained wheel to dist/
	rm -f dist/strop-*
	PATH="$(VENV)/bin:$$PATH" CXX=$${CXX:-c++} $(VENV)/bin/python tools/build_wheel.py dist

configure: packages venv cuda-tools
	cmake -S . -B build -G Ninja -DPython_EXECUTABLE=$(VENV)/bin/python --log-level=WARNING

packages:
	@tools/apt-install $(shell cat cmake/packages.txt)

# Brings the environment $(1) up to the requirements file $(2). A copy of the file records what was installed.
define install_requirements
@cmp -s $(2) $(1)/requirements.txt || \
	{ echo "Installing $(2) into $(1)" && python3 -m venv $(1) && \
	$(1)/bin/python -m pip install --quiet -r $(2) && cp $(2) $(1)/requirements.txt; }
endef

venv: packages
	$(call install_requirements,$(VENV),requirements-dev.txt)

cuda-tools: packages
ifeq ($(CUDA_HOME),$(CUDA_WHEELS))
	$(call install_requirements,$(CUDA_VENV),tests/emulator/requirements.txt)
	@ln -sfn $(CUDA_VENV)/lib/*/site-packages/nvidia/cu13 $(CUDA_WHEELS)
endif

bench-venv: packages
	$(call install_requirements,$(BENCH_VENV),bench/requirements.txt)

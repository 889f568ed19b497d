# Each target sets up all that it needs, inside build/. Only make and Python 3 must exist.
PYTHON ?= python3
ENV := build/env
export PATH := $(CURDIR)/$(ENV)/bin:$(PATH)
export PYTHONPATH := $(CURDIR)/tools
export PYTHONNOUSERSITE := 1
export ORT_DISABLE_TELEMETRY := 1
# Resolved before the environment shadows it: the environment may be what gets replaced.
SYSTEM_PYTHON := $(shell PATH='$(subst $(CURDIR)/$(ENV)/bin:,,$(PATH))' command -v $(PYTHON))
PYTEST := $(ENV)/bin/python -m pytest
CXX_FILES = $(shell find cmake examples include python src scheduler partitioner tools tests -name '*.cpp' -o -name '*.h')
QUICK_TESTS := --numprocesses=logical --maxprocesses=4 --dist=loadfile tests/gpu tests/service tests/e2e tests/tvm tests/python
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 20

ONNXRUNTIME_RELEASE := $(shell sed -n 's/.*onnxruntime==\([0-9.]*\).*/\1/p' environment.yml)
# Without their dependencies, one of which sends telemetry. The second has the headers of the first one's TBB.
OPENVINO_WHEELS := openvino==2026.5.1 tbb-devel==2021.13.1
# src/engines/wasm/wasmtime.h declares the C API of this release.
WASMTIME_WHEEL := wasmtime==51.0.0
FETCH_WHEELS := $(ENV)/bin/python tools/fetch_wheels.py
CUDA_ONNXRUNTIME := $(CURDIR)/build/onnxruntime-cuda/libonnxruntime.so

# Real TVM compiles these into build/tvm, once. It and the tests link with the environment's compiler.
export CXX := $(CURDIR)/$(ENV)/bin/x86_64-conda-linux-gnu-g++
COMPILE_WITH_TVM := build/tvm-env/bin/python -m sluice_tvm.fixtures build/tvm
TVM_FIXTURES := pipeline_runtime forms refused three_stage residual odd_outputs cell sorting regions boxes gather take division barrier narrowing partial fp16 wasm micro
TVM_GPU_FIXTURES := opencl_resnet opencl_mlp opencl_cell opencl_mixed opencl_odd_outputs opencl_first_stage cuda cuda_launches
TVM_SMALL_NETWORKS := bert int8 yolo dcgan dqn lenet mlp nhwc graph_convolution sparse fp16
TVM_LARGE_NETWORKS := densenet inception_v3 resnet3d mobilenet resnet18 vgg squeezenet

.NOTPARALLEL:
.PHONY: all env onnxruntime-cuda nccl cuda-provider tvm-env tvm-fixtures pocl perf-analyzer clients release asan tsan install wheel package demo test test-release test-asan test-tsan test-sanitizers \
        test-transport test-gpu test-small-models test-minilm decoders test-models test-system test-source-install test-hosts test-systemd test-images fuzz \
        test-workloads soak bench bench-planner lint format clean

all: build/release/build.ninja
	cmake --build --preset release --target sluice

env:
	@$(SYSTEM_PYTHON) tools/bootstrap.py environment.yml $(ENV)
	@$(FETCH_WHEELS) build/openvino --no-deps $(OPENVINO_WHEELS)
	@rm -f build/openvino/openvino/libs/libtbbbind* # with it, TBB would unpin a stage's threads at every run
	@$(FETCH_WHEELS) build/wasmtime --no-deps $(WASMTIME_WHEEL)

# Microsoft's build for CUDA 13, with the libraries that it needs from NVIDIA's wheels.
onnxruntime-cuda: env
	@$(FETCH_WHEELS) build/onnxruntime-cuda 'onnxruntime-gpu[cuda,cudnn]==$(ONNXRUNTIME_RELEASE)' 'nvidia-cublas~=13.0'
	@ln -sf onnxruntime/capi/libonnxruntime.so.$(ONNXRUNTIME_RELEASE) $(CUDA_ONNXRUNTIME)
	@echo 'export SLUICE_ONNXRUNTIME=$(CUDA_ONNXRUNTIME)'

# For a build with NCCL links on a machine that lacks NCCL.
nccl: env
	@$(FETCH_WHEELS) build/nccl --no-deps 'nvidia-nccl-cu13~=2.28'
	cmake --preset release

# Microsoft's build for CUDA without NVIDIA's libraries, for the tests on the null GPU.
cuda-provider: env
	@$(FETCH_WHEELS) build/cuda-provider --no-deps onnxruntime-gpu==$(ONNXRUNTIME_RELEASE)

tvm-env: env
	@$(SYSTEM_PYTHON) tools/bootstrap.py tools/tvm-environment.yml build/tvm-env

tvm-fixtures: tvm-env
	$(COMPILE_WITH_TVM) $(TVM_FIXTURES) $(TVM_GPU_FIXTURES)

pocl:
	@$(SYSTEM_PYTHON) tools/bootstrap.py tools/pocl-environment.yml build/pocl-env

perf-analyzer:
	@$(SYSTEM_PYTHON) tools/bootstrap.py tools/perf-analyzer-environment.yml build/perf-analyzer

clients:
	@$(SYSTEM_PYTHON) tools/bootstrap.py tools/clients-environment.yml build/clients-env

# Without --fresh, a preset that changes its compiler would lose its other settings.
.PRECIOUS: build/%/build.ninja
build/%/build.ninja: CMakePresets.json | env
	cmake --fresh --preset $*

release asan tsan: %: build/%/build.ninja
	cmake --build --preset $@

install: all
	cmake --build --preset release --target sluice_shared
	cmake --install build/release --prefix $(PREFIX)

# The tests import the package from build/python.
wheel: all
	rm -rf build/wheel build/python
	$(ENV)/bin/python -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir build/wheel .
	$(ENV)/bin/python -m pip install --quiet --root-user-action=ignore --no-deps --target build/python build/wheel/*.whl

package: release wheel
	rm -rf build/packages
	cpack --config build/release/CPackConfig.cmake -B build/packages
	rm -rf build/packages/_CPack_Packages
	cp build/wheel/*.whl build/packages
	$(ENV)/bin/python tools/engine_wheel.py openvino build/packages
	$(ENV)/bin/python tools/engine_wheel.py wasm build/packages

demo: all
	$(ENV)/bin/python -m sluice_tools.demo

test: test-release

test-sanitizers: test-asan test-tsan

# OpenCL is PoCL here, whatever else the machine has.
test-release test-asan test-tsan: export OCL_ICD_VENDORS := $(CURDIR)/build/pocl-env/etc/OpenCL/vendors
test-release test-asan test-tsan: export POCL_CACHE_DIR := $(CURDIR)/build/pocl-cache
test-release test-asan test-tsan: pocl cuda-provider

# Or NumPy's idle threads would spin on the cores that the other tests need.
test-release test-asan test-tsan: export OPENBLAS_NUM_THREADS := 1

# Or TBB would load its parts in a way that the sanitizers refuse.
test-asan test-tsan: export TBB_ENABLE_SANITIZERS := 1

test-release: release wheel tvm-fixtures
	ctest --parallel --preset release
	$(PYTEST) $(QUICK_TESTS)

# Everything that parses a file or a request.
test-asan: export LSAN_OPTIONS := suppressions=$(CURDIR)/tests/leaks.supp:print_suppressions=0
test-asan: asan tvm-fixtures
	ctest --parallel --preset asan
	SLUICE=build/asan/bin/sluice $(PYTEST) $(QUICK_TESTS) -m parsers

# Everything that has threads.
test-tsan: export TSAN_OPTIONS := suppressions=$(CURDIR)/tests/races.supp
test-tsan: tsan tvm-fixtures
	ctest --parallel --preset tsan
	SLUICE=build/tsan/bin/sluice $(PYTEST) $(QUICK_TESTS) -m threads

# As on a machine that has nothing of the environment, with the system's CMake, compiler and GoogleTest.
test-transport: export PATH := $(subst $(CURDIR)/$(ENV)/bin:,,$(PATH))
test-transport:
	env -u CXX cmake -S tests/transport -B build/transport
	env cmake --build build/transport --parallel "$$(nproc)"
	env ctest --test-dir build/transport --output-on-failure

# On the machine's own drivers. It fails without a CUDA device, and skips what else the machine lacks.
test-gpu: export SLUICE_ONNXRUNTIME ?= $(CUDA_ONNXRUNTIME)
test-gpu: release tvm-fixtures $(if $(SLUICE_ONNXRUNTIME),,onnxruntime-cuda)
	build/bin/sluice devices | grep '^cuda:0 ' || { build/bin/sluice devices; echo 'No CUDA test can run.'; exit 1; }
	build/bin/transport-tests --gtest_filter='*Transport*'
	SLUICE_REAL_GPUS=1 $(PYTEST) -rs tests/gpu
	build/bin/transport-bench

test-minilm: wheel
	$(PYTEST) tests/models -k minilm

test-small-models: test-minilm tvm-env
	$(COMPILE_WITH_TVM) $(TVM_SMALL_NETWORKS)
	$(PYTEST) tests/models -k 'small_tvm_network or seeded_chain'

decoders: env
	@$(SYSTEM_PYTHON) tools/bootstrap.py tools/export-environment.yml build/export-env
	@$(SYSTEM_PYTHON) tools/bootstrap.py tools/optimum-environment.yml build/optimum-env
	build/export-env/bin/python -m sluice_tools.export_decoders build/models genai
	build/optimum-env/bin/python -m sluice_tools.export_decoders build/models optimum

test-models: wheel tvm-env decoders
	$(COMPILE_WITH_TVM) $(TVM_LARGE_NETWORKS) $(TVM_SMALL_NETWORKS) pipeline_runtime
	build/export-env/bin/python -m sluice_tools.export_pretrained build/models
	$(PYTEST) tests/models

# pip builds the last commit from nothing, which takes as long as a first `make`.
test-source-install: package tvm-fixtures
	$(PYTEST) tests/system/test_wheel.py -k git_url

# These also need Debian's chromium, libb64-0d, nginx-light and systemd.
test-system: package tvm-fixtures perf-analyzer clients
	$(PYTEST) tests/system --ignore tests/system/test_under_systemd.py -k 'not git_url'

# This needs root, for network namespaces, and Debian's iproute2.
test-hosts: package clients cuda-provider tvm-fixtures
	@$(SYSTEM_PYTHON) tools/bootstrap.py tools/cluster-environment.yml build/cluster-env
	$(PYTEST) -rs tests/hosts

build/debian:
	debootstrap --variant=minbase --include=systemd,dbus,curl bookworm $@.new
	mv $@.new $@

# This needs root, and Debian's debootstrap and systemd-container.
test-systemd: package tvm-fixtures build/debian
	$(PYTEST) tests/system/test_under_systemd.py

# This needs root, and Debian's debootstrap, buildah, podman, runc, catatonit, netavark, aardvark-dns and iptables.
test-images: package build/debian
	$(PYTEST) tests/images

soak: all
	$(ENV)/bin/python -m sluice_bench.soak

fuzz: build/fuzz/build.ninja tvm-env
	$(COMPILE_WITH_TVM) fuzz_seeds
	$(ENV)/bin/python -m sluice_tools.request_seeds build/tvm/fuzz_seeds
	cmake --build --preset fuzz
	printf '%s\n' params graph blob library wasm mlf http grpc | xargs -P "$$(nproc)" -I NAME sh -c \
	  'mkdir -p build/fuzz/corpus/NAME && build/fuzz/bin/fuzz-NAME -max_total_time=$(FUZZ_SECONDS) -timeout=10 \
	   -verbosity=0 -print_funcs=0 -print_final_stats=1 -artifact_prefix=build/fuzz/ build/fuzz/corpus/NAME build/tvm/fuzz_seeds/NAME'

# TRITON_BACKEND may name a folder with Triton's ONNX Runtime backend, which no package has.
# LLAMA_CPP may name the folder with rpc-server, llama-batched-bench and llama-quantize, built for this CPU.
bench: all tvm-env perf-analyzer decoders
	build/export-env/bin/python -m sluice_tools.export_pretrained build/models
	@$(FETCH_WHEELS) build/photographs --no-deps 'scikit-image==0.25.*'
	@$(SYSTEM_PYTHON) tools/bootstrap.py tools/peers-environment.yml build/peers-env
	build/peers-env/bin/python -m pip install --quiet --root-user-action=ignore --no-deps $(firstword $(OPENVINO_WHEELS))
	$(COMPILE_WITH_TVM) resnet18 wasm_resnet18 mobilenet three_stage pipeline_runtime
	cmake --build --preset release --target ort-peer tvm-pipeline-peer library-rate
	$(ENV)/bin/python -m sluice_bench $(if $(TRITON_BACKEND),--triton-backend "$(TRITON_BACKEND)") \
	  $(if $(LLAMA_CPP),--llama-cpp "$(LLAMA_CPP)") $(BENCH_FLAGS)

# WORKLOADS may name the folder of the published placement workloads, for this and the next target.
bench-planner: all
	cmake --build --preset release --target statistics-cost
	$(ENV)/bin/python -m sluice_bench.planner $(BENCH_FLAGS)

test-workloads: all
	$(PYTEST) -rs tests/models/test_workloads.py

lint: build/lint/build.ninja
	cmake --build build/lint --target generated-sources sluice_common_headers
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff format --check .
	ruff check .
	mypy
	run-clang-tidy -p build/lint -quiet -j "$$(nproc)" -source-filter '(?!.*\.pb\.cc)'

format: env
	clang-format -i $(CXX_FILES)
	ruff format .

# Keeps the environments and the compiled models.
clean:
	rm -rf build/release build/asan build/tsan build/lint build/fuzz build/transport build/packages build/wheel build/python build/bin build/demo build/bench

include tools/kit/kit.mk

# Each target sets up all that it needs, inside build/. Only make and Python 3 must exist.
PYTHON ?= python3
ENV := build/env
export PATH := $(CURDIR)/$(ENV)/bin:$(PATH)
export PYTHONPATH := $(CURDIR)/tools
export PYTHONNOUSERSITE := 1
# Resolved before the environment shadows it: the environment may be what gets replaced.
SYSTEM_PYTHON := $(shell PATH='$(subst $(CURDIR)/$(ENV)/bin:,,$(PATH))' command -v $(PYTHON))
PYTEST := $(ENV)/bin/python -m pytest
CXX_FILES = $(shell find cmake examples include src scheduler partitioner tools tests -name '*.cpp' -o -name '*.h')
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 20

# Real TVM compiles these into build/tvm, once. It and the tests link with the environment's compiler.
export CXX := $(CURDIR)/$(ENV)/bin/x86_64-conda-linux-gnu-g++
COMPILE_WITH_TVM := build/tvm-env/bin/python -m sluice_tvm.fixtures build/tvm
TVM_FIXTURES := pipeline_runtime forms refused three_stage residual odd_outputs sorting division barrier narrowing partial fp16
TVM_SMALL_NETWORKS := bert int8 yolo dcgan dqn lenet mlp nhwc graph_convolution sparse fp16
TVM_LARGE_NETWORKS := densenet inception_v3 resnet3d mobilenet resnet18 vgg squeezenet

.NOTPARALLEL:
.PHONY: all env tvm-env tvm-fixtures release asan tsan install demo test test-release test-asan test-tsan \
        test-small-models test-minilm test-models fuzz bench lint format clean

all: build/release/build.ninja
	cmake --build --preset release --target sluice

env:
	@$(SYSTEM_PYTHON) tools/bootstrap.py environment.yml $(ENV)

tvm-env: env
	@$(SYSTEM_PYTHON) tools/bootstrap.py tools/tvm-environment.yml build/tvm-env

tvm-fixtures: tvm-env
	$(COMPILE_WITH_TVM) $(TVM_FIXTURES)

.PRECIOUS: build/%/build.ninja
build/%/build.ninja: CMakePresets.json | env
	cmake --preset $*

release asan tsan: %: build/%/build.ninja
	cmake --build --preset $@

install: build/release/build.ninja
	cmake --build --preset release --target sluice sluice_shared
	cmake --install build/release --prefix $(PREFIX)

demo: all
	$(ENV)/bin/python -m sluice_tools.demo

test: test-release test-asan test-tsan

test-release: release tvm-fixtures
	ctest --preset release
	$(PYTEST) tests/e2e tests/tvm

# Everything that parses a file or a request.
test-asan: export LSAN_OPTIONS := suppressions=$(CURDIR)/tests/leaks.supp:print_suppressions=0
test-asan: asan tvm-fixtures
	ctest --preset asan
	SLUICE=build/asan/bin/sluice $(PYTEST) tests/e2e tests/tvm -m parsers

# Everything that has threads.
test-tsan: tsan tvm-fixtures
	ctest --preset tsan
	SLUICE=build/tsan/bin/sluice $(PYTEST) tests/e2e tests/tvm -m threads

test-minilm: all
	$(PYTEST) tests/models -k minilm

test-small-models: test-minilm tvm-env
	$(COMPILE_WITH_TVM) $(TVM_SMALL_NETWORKS)
	$(PYTEST) tests/models -k small_tvm_network

test-models: all tvm-env
	$(COMPILE_WITH_TVM) $(TVM_LARGE_NETWORKS) $(TVM_SMALL_NETWORKS) pipeline_runtime
	@$(SYSTEM_PYTHON) tools/bootstrap.py tools/export-environment.yml build/export-env
	build/export-env/bin/python -m sluice_tools.export_pretrained build/models
	$(PYTEST) tests/models

fuzz: build/fuzz/build.ninja tvm-env
	$(COMPILE_WITH_TVM) fuzz_seeds
	cmake --build --preset fuzz
	printf '%s\n' params graph blob library | xargs -P "$$(nproc)" -I NAME sh -c \
	  'mkdir -p build/fuzz/corpus/NAME && build/fuzz/bin/fuzz-NAME -max_total_time=$(FUZZ_SECONDS) -timeout=10 \
	   -verbosity=0 -print_final_stats=1 -artifact_prefix=build/fuzz/ build/fuzz/corpus/NAME build/tvm/fuzz_seeds/NAME'

bench: all tvm-env
	$(COMPILE_WITH_TVM) resnet18 mobilenet
	cmake --build --preset release --target ort-peer
	$(ENV)/bin/python -m sluice_tools.bench $(BENCH_FLAGS)

lint: build/lint/build.ninja
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff format --check .
	ruff check .
	mypy
	printf '%s\n' $(filter %.cpp,$(CXX_FILES)) | xargs -n 1 -P "$$(nproc)" clang-tidy -p build/lint --quiet

format: env
	clang-format -i $(CXX_FILES)
	ruff format .

# Keeps the environments and the compiled models.
clean:
	rm -rf build/release build/asan build/tsan build/lint build/fuzz build/bin build/demo build/bench

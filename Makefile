# Each target sets up all that it needs, inside build/. Only make and Python 3 must exist.
PYTHON ?= python3
ENV := build/env
export PATH := $(CURDIR)/$(ENV)/bin:$(PATH)
export PYTHONPATH := $(CURDIR)/tools
export PYTHONNOUSERSITE := 1
# Resolved before the environment shadows it: the environment may be what gets replaced.
SYSTEM_PYTHON := $(shell PATH='$(subst $(CURDIR)/$(ENV)/bin:,,$(PATH))' command -v $(PYTHON))
PYTEST := $(ENV)/bin/python -m pytest
CXX_FILES = $(shell find cmake src scheduler partitioner tools tests -name '*.cpp' -o -name '*.h')

.NOTPARALLEL:
.PHONY: all env release asan tsan demo test test-release test-asan test-tsan test-minilm test-models bench \
        lint format clean

all: build/release/build.ninja
	cmake --build --preset release --target sluice

env:
	@$(SYSTEM_PYTHON) tools/bootstrap.py environment.yml $(ENV)

.PRECIOUS: build/%/build.ninja
build/%/build.ninja: CMakePresets.json | env
	cmake --preset $*

release asan tsan: %: build/%/build.ninja
	cmake --build --preset $@

demo: all
	$(ENV)/bin/python -m sluice_tools.demo

test: test-release test-asan test-tsan

test-release: release
	ctest --preset release
	$(PYTEST) tests/e2e

# Everything that parses a file or a request.
test-asan: export LSAN_OPTIONS := suppressions=$(CURDIR)/tests/leaks.supp:print_suppressions=0
test-asan: asan
	ctest --preset asan
	SLUICE=build/asan/bin/sluice $(PYTEST) tests/e2e -m parsers

# Everything that has threads.
test-tsan: tsan
	ctest --preset tsan
	SLUICE=build/tsan/bin/sluice $(PYTEST) tests/e2e -m threads

test-minilm: all
	$(PYTEST) tests/models -k minilm

test-models: all
	@$(SYSTEM_PYTHON) tools/bootstrap.py tools/export-environment.yml build/export-env
	build/export-env/bin/python -m sluice_tools.export_pretrained build/models
	$(PYTEST) tests/models

bench: all
	cmake --build --preset release --target ort-peer
	$(ENV)/bin/python -m sluice_tools.bench $(BENCH_FLAGS)

lint: build/release/build.ninja
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff format --check .
	ruff check .
	mypy
	printf '%s\n' $(filter %.cpp,$(CXX_FILES)) | xargs -n 1 -P "$$(nproc)" clang-tidy -p build/release --quiet

format: env
	clang-format -i $(CXX_FILES)
	ruff format .

# Keeps the environments.
clean:
	rm -rf build/release build/asan build/tsan build/bin build/demo build/bench

# The GPU kit: see docs/gpu-kit.md.
.PHONY: gpu-kit test-gpu-kit

# Later releases have too much code for one GPU to fit the kit.
KIT_ONNXRUNTIME := onnxruntime-gpu==1.29.0

gpu-kit: build/release/build.ninja tvm-env
	cmake --build --preset release --target gpu-kit-programs
	$(COMPILE_WITH_TVM) kit_resnet18 kit_resnet18_mixed
	$(FETCH_WHEELS) build/kit/wheels $(KIT_ONNXRUNTIME) --no-deps
	$(ENV)/bin/python -m sluice_kit.packing

test-gpu-kit: release gpu-kit
	$(PYTEST) tests/kit

# Everything that builds, tests and checks Sluice. `make` installs it into build/env.
name: sluice
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - gxx_linux-64=14
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  # Libraries
  - onnxruntime-cpp=1.24.2=*_cpu # for its headers: the oldest ONNX Runtime that Sluice can load
  - libonnx=1.22.0
  - libprotobuf=7.35.1
  - libboost-devel=1.91
  - libgrpc=1.83
  - prometheus-cpp=1.3
  - openssl=3.6
  - zlib=1.3
  - yaml-cpp=0.8
  - nlohmann_json=3.12
  - simdjson=4.6
  - libarchive=3.8=lgpl* # the other build links LZO, which is under the GPL
  - dlpack=1.3
  - libhwloc=2.15
  - cereal=1.3
  - cli11=2.7
  - fmt=12.1
  - lld=22.1 # its wasm-ld links WebAssembly objects
  - opencl-headers=2025.06.13
  - ocl-icd=2.3
  - ocl-icd-system=1.0 # so that the loader finds the drivers in /etc/OpenCL/vendors
  # CUDA's headers and the stub of its driver, so that every build has the CUDA module
  - cuda-crt-dev_linux-64=13.0
  - cuda-cudart-dev_linux-64=13.0
  - cuda-driver-dev_linux-64=13.0
  # The Python package
  - nanobind=2.12
  - scikit-build-core=1.1
  - patchelf=0.19
  - wheel=0.48
  # Tests, the demo and benchmarks
  - gtest=1.17
  - gmock=1.17
  - python=3.11
  - numpy=2.4
  - onnx=1.22.0
  - tritonclient=2.46.0
  - aiohttp=3.14
  - grpcio=1.83
  - prometheus_client=0.26
  - jsonschema=4.26
  - huggingface_hub=1.32
  - pytest=9.1
  - pytest-xdist=3.8
  - pyyaml=6.0
  - pillow=12
  - jinja2=3.1
  - openai=2.29
  - curl=8
  # Linters
  - clang-tools=22.1
  - clang-22=22.1 # for ASan, libFuzzer and the compiler headers that clang-tidy needs
  - compiler-rt22=22.1
  - ruff=0.16
  - mypy=2.3
  - pip=26
  - pip:
      - geventhttpclient==2.3.9 # the transport of tritonclient[http]
      - tokenizers==1.0.1
      - onnxruntime==1.32.0 # Microsoft's build: the library that Sluice ships, and the tests' reference

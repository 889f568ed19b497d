# The peers and the HTTP load generator of `make bench`. Triton comes without its ONNX Runtime backend.
# The Makefile adds OpenVINO, since pip would bring its telemetry package along here.
name: sluice-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - wrk=4.2
  - libstdcxx # for a backend that needs a later one than the system has
  - python=3.12
  - pip=26
  - pip:
      - nvidia-pytriton==0.7.0
      # For the chains on Triton's Python backend, as in environment.yml.
      - onnxruntime==1.32.0
      - pillow==12.*
      - tokenizers==1.0.1

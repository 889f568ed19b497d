# PyTorch, to export the pretrained models of `make test-models`. It needs another protobuf than
# Sluice does, so it lives in an environment of its own.
name: sluice-export
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu=2.10
  - torchvision=0.25=cpu*
  - timm=1.0.27
  - transformers=5.17
  - onnx=1.21
  - onnxscript=0.5.6
  - pip=26
  - pip:
      - onnxruntime==1.32.0
      - onnxruntime-genai==0.18.0 # its builder exports language models, and its runtime is a peer
      - gguf==0.17.1 # for llama.cpp, another peer

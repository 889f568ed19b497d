# optimum's exporter of language models. It needs an older transformers than tools/export-environment.yml has.
name: sluice-optimum
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu=2.10
  - transformers=4.57
  - onnx=1.21
  - onnxscript=0.5.6
  - pip=26
  - pip:
      - onnxruntime==1.32.0
      - optimum-onnx==0.1.0

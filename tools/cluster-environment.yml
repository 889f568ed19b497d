# Kubernetes' own API server, and NVIDIA's Triton with its Python backend, for the tests of remote stages.
name: sluice-cluster
channels:
  - conda-forge
  - nodefaults
dependencies:
  - etcd=3.4
  - kubernetes-server=1.34
  - kubernetes-client=1.34
  - python=3.12
  - pip=26
  - pip:
      - nvidia-pytriton==0.7.0

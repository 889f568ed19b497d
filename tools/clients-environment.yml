# Stock clients and servers of the protocol, which need another protobuf than Sluice does.
name: sluice-clients
channels:
  - conda-forge
  - nodefaults
dependencies:
  - grpcurl=1.9
  - python=3.12
  - pip=26
  - pip:
      - kserve==0.21.0

# yaml-language-server: $schema=sluice.schema.json
# A daemon file: sluice serve --config sluice.yaml
# Paths are relative to this file. production.yaml shows every key.
server:
  http: 127.0.0.1:8000 # the defaults: loopback only
  grpc: 127.0.0.1:8001
models:
  example:
    source: three-stage/pipeline.yaml # an ONNX or TVM model, a pipeline file or a bundle
    queue: 64 # requests that may wait; more are refused
  # resnet:
  #   source: resnet18.onnx
  #   devices: [cpu:0, cpu:1]
  #   stages: 2
  #   shapes: {image: 1x3x224x224}

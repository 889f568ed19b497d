# A daemon file: sluice serve --config configs/sluice.yaml
server:
  http: 127.0.0.1:8000 # the default: loopback only
  max_body: 256MiB # the default
models:
  example:
    source: three-stage/pipeline.yaml # an .onnx file, a pipeline file or a bundle
    queue: 64 # requests that may wait; more are refused
  # resnet:
  #   source: resnet18.onnx
  #   devices: [cpu:0, cpu:1]
  #   stages: 2
  #   shapes: {image: 1x3x224x224}

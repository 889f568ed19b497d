# yaml-language-server: $schema=../pipeline.schema.json
# Three stages on 3x3 float32, with a fan-out, a skip, a late input and an unused output.
# tools/sluice_tools/three_stage.py writes the models. No stage names a device, so Sluice places them.
stages:
  first: # data_0 + 1, data_0 - 2, and data_0 * 3, which nothing reads
    model: first.onnx
    inputs: {data_0: input.data_0}
  second: # data_0 + 2 + data_1 + 3
    model: second.onnx
    inputs: {data_0: first.0, data_1: input.data_1}
  third: # data_0 * 3 + data_1
    model: third.onnx
    inputs: {data_0: second.sum, data_1: first.minus_two}
outputs:
  result: third.0

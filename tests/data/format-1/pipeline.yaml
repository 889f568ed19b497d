format: 1
inputs: ["x"]
stages:
  stage0:
    lib: stage0/lib.onnx
    json: stage0/graph.json
    params: stage0/params
    device: cpu:0
    inputs:
      "x": "input.x"
  stage1:
    lib: stage1/lib.onnx
    json: stage1/graph.json
    params: stage1/params
    device: cpu:1
    inputs:
      "a": "stage0.a"
      "x": "input.x"
outputs:
  "y": "stage1.y"
checksums:
  stage0/graph.json: sha256:ac8c41e59fe4c4274ea2413cc42030b45371b4aa6b98a1bab9f6d0a61c5e3bdb
  stage0/lib.onnx: sha256:8bea27c129ca21e2698ad40eb12278685b512a0bf178c0a9acb42fba2d13fbd3
  stage0/params: sha256:9697c8934dc0fe627f76d2cd339eeef4439d801baa9f2ec75e1a7481d99776df
  stage1/graph.json: sha256:44844d15919069c2797e7ec41ac6431a06b522813e69eb6d4beee255fd88bb1a
  stage1/lib.onnx: sha256:004890cf7f6496937505ff4aef3ed7100e6fab1d481e2ee6bff3102f70e1fe0c
  stage1/params: sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855

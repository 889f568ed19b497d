# JPEG bytes to labels. prepare.py writes the model, the labels and the sample.
sample: sample.npz
stages:
  decode:
    python: stages.py:Decode
    inputs: {jpeg: input.jpeg}
  resnet:
    model: resnet50.onnx
    inputs: {image: decode.image}
  name:
    python: stages.py:Name
    options: {labels: labels.txt, top: 5}
    inputs: {logits: resnet.logits}
outputs:
  labels: name.labels
  scores: name.scores

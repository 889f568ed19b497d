# Strings to embeddings. prepare.py writes the model, the vocabulary and the sample.
sample: sample.npz
batch: 16
stages:
  tokenize:
    python: stages.py:Tokenize
    options: {vocabulary: tokenizer.json}
    rows_independent: true
    inputs: {text: input.text}
  minilm:
    model: minilm.onnx
    inputs: {input_ids: tokenize.ids, attention_mask: tokenize.mask, token_type_ids: tokenize.types}
  pool:
    python: stages.py:Pool
    rows_independent: true
    inputs: {states: minilm.last_hidden_state, mask: tokenize.mask}
outputs:
  embedding: pool.embedding

from typing import Any

import numpy as np
from tokenizers import Padding, Tokenizer, Truncation

Arrays = dict[str, Any]


class Tokenize:
    inputs = {"text": ("BYTES", [-1])}
    outputs = dict.fromkeys(["ids", "mask", "types"], ("INT64", [-1, -1]))

    def __init__(self, vocabulary: str, max_tokens: int = 256) -> None:
        tokenizer = Tokenizer.from_file(vocabulary)
        tokenizer.padding, tokenizer.truncation = Padding(), Truncation(max_tokens)
        self.tokenizer = tokenizer.compile()

    def __call__(self, text: Any) -> Arrays:
        encodings = self.tokenizer.encode_batch([each.decode() for each in text])
        return {
            "ids": [each.ids for each in encodings],
            "mask": [each.attention_mask for each in encodings],
            "types": [each.type_ids for each in encodings],
        }


class Pool:
    inputs = {"states": ("FP32", [-1, -1, 384]), "mask": ("INT64", [-1, -1])}
    outputs = {"embedding": ("FP32", [-1, 384])}

    def __call__(self, states: Any, mask: Any) -> Arrays:
        total = (mask[:, None, :].astype(np.float32) @ states)[:, 0]
        return {"embedding": total / np.linalg.norm(total, axis=1, keepdims=True)}

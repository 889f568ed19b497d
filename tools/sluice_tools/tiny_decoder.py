"""A seeded decoder with rotary attention, in either kind of graph, and the same in NumPy."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import numpy_helper

Array = npt.NDArray[Any]

KINDS = ("group-query", "concatenated")
LAYERS, HEADS, SIZE = 3, 2, 16  # the heads share one of keys and values
WIDTH = HEADS * SIZE
VOCABULARY = 258
END = 257

GROUP_QUERY_START = """
    ones = ReduceSum<keepdims=0>(attention_mask, one)  last = Sub(ones, one)  lengths = Cast<to=6>(last)
    mask_shape = Shape(attention_mask)  width = Gather(mask_shape, first)  total = Cast<to=6>(width)"""

GROUP_QUERY = """
    a#, "present.#.key", "present.#.value" = com.microsoft.GroupQueryAttention
        <num_heads=2, kv_num_heads=1, do_rotary=1>
        (q#, k#, v#, "past_key_values.#.key", "past_key_values.#.value", lengths, total, cos, sin)"""

CONCATENATED_START = """
    mask_shape = Shape(attention_mask)  total = Gather(mask_shape, first)
    ids_shape = Shape(input_ids)  count = Gather(ids_shape, first)  past = Sub(total, count)
    keys = Range(zero, total, first)  places = Range(past, total, first)  queries = Unsqueeze(places, one)
    is_earlier = LessOrEqual(keys, queries)
    is_text = Cast<to=9>(attention_mask)  is_key = Unsqueeze(is_text, one_two)  seen = And(is_key, is_earlier)
    bias = Where(seen, nothing, never)
    c = Gather(cos, position_ids)  cc = Concat<axis=2>(c, c)  cosines = Unsqueeze(cc, one)
    s = Gather(sin, position_ids)  ss = Concat<axis=2>(s, s)  sines = Unsqueeze(ss, one)"""

HEADS_OF = """
    @s# = Reshape(@#, in_heads)  @h# = Transpose<perm=[0,2,1,3]>(@s#)"""

ROTATED = """
    @t# = MatMul(@h#, turn)  @c# = Mul(@h#, cosines)  @n# = Mul(@t#, sines)  @r# = Add(@c#, @n#)"""

CONCATENATED = (
    "".join(HEADS_OF.replace("@", name) for name in "qkv")
    + "".join(ROTATED.replace("@", name) for name in "qk")
    + """
    "present.#.key" = Concat<axis=-2>("past_key_values.#.key", kr#)
    "present.#.value" = Concat<axis=-2>("past_key_values.#.value", vh#)
    across# = Transpose<perm=[0,1,3,2]>("present.#.key")  raw# = MatMul(qr#, across#)
    scaled# = Mul(raw#, scale)  scores# = Add(scaled#, bias)  shares# = Softmax(scores#)
    mixed# = MatMul(shares#, "present.#.value")
    back# = Transpose<perm=[0,2,1,3]>(mixed#)  a# = Reshape(back#, joined)"""
)

CONSTANTS = f"""int64[1] one = {{1}}, int64 first = {{1}}, int64 zero = {{0}}, int64[2] one_two = {{1, 2}},
    int64[4] in_heads = {{0, 0, -1, {SIZE}}}, int64[3] joined = {{0, 0, {WIDTH}}},
    float nothing = {{0}}, float never = {{-1e30}}, float scale = {{{SIZE**-0.5}}}"""


class TinyDecoder:
    def __init__(self, seed: int = 0, context: int = 512, fp16: bool = False) -> None:
        """Only the group-query kind can be saved in FP16."""
        random = np.random.default_rng(seed)
        shapes = {"embedding": (VOCABULARY, WIDTH), "head": (WIDTH, VOCABULARY)}
        for layer in range(LAYERS):
            shapes |= {f"w{name}{layer}": (WIDTH, SIZE if name in "kv" else WIDTH) for name in "qkvo"}
        angles = np.outer(np.arange(context), 100.0 ** -np.linspace(0, 1, SIZE // 2))
        weights = {
            name: random.normal(0, 1 if name == "embedding" else 0.3, shape) for name, shape in shapes.items()
        }
        weights |= {"cos": np.cos(angles), "sin": np.sin(angles)}
        weights["turn"] = np.eye(SIZE, k=SIZE // 2) - np.eye(SIZE, k=-SIZE // 2)
        self.element = "float16" if fp16 else "float"
        self.weights = {name: values.astype("f2" if fp16 else "f4") for name, values in weights.items()}
        self.context = context

    def graph(self, kind: str) -> onnx.ModelProto:
        is_grouped = kind == KINDS[0]
        caches = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
        inputs = ["int64[batch,length] input_ids", "int64[batch,total_length] attention_mask"]
        inputs += [] if is_grouped else ["int64[batch,length] position_ids"]
        inputs += [f'{self.element}[batch,1,past_length,{SIZE}] "past_key_values.{name}"' for name in caches]
        outputs = [f"{self.element}[batch,length,{VOCABULARY}] logits"]
        outputs += [f'{self.element}[batch,1,total_length,{SIZE}] "present.{name}"' for name in caches]
        body = (
            GROUP_QUERY_START if is_grouped else CONCATENATED_START
        ) + " x0 = Gather(embedding, input_ids)"
        for layer in range(LAYERS):
            text = " q# = MatMul(x#, wq#)  k# = MatMul(x#, wk#)  v# = MatMul(x#, wv#)"
            text += GROUP_QUERY if is_grouped else CONCATENATED
            text += f" o# = MatMul(a#, wo#)  t# = Tanh(o#)  x{layer + 1} = Add(x#, t#)"
            body += text.replace("#", str(layer))
        model = onnx.parser.parse_model(
            f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
            g ({", ".join(inputs)}) => ({", ".join(outputs)}) <{CONSTANTS}>
            {{ {body} logits = MatMul(x{LAYERS}, head) }}"""
        )
        model.graph.initializer.extend(
            numpy_helper.from_array(values, name) for name, values in self.weights.items()
        )
        return model

    def save(self, folder: Path, kind: str) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(self.graph(kind), folder / "model.onnx")
        settings = {"max_position_embeddings": self.context, "vocab_size": VOCABULARY, "eos_token_id": END}
        (folder / "config.json").write_text(json.dumps(settings))
        return folder

    def logits(self, tokens: Sequence[int]) -> Array:
        """For each position, from the whole text and with no cache."""
        weights = {name: values.astype(np.float64) for name, values in self.weights.items()}
        count = len(tokens)
        turns = (weights["cos"] + 1j * weights["sin"])[:count]

        def rotated(heads: Array) -> Array:
            pairs = (heads[..., : SIZE // 2] + 1j * heads[..., SIZE // 2 :]) * turns
            return np.concatenate([pairs.real, pairs.imag], -1)

        x = weights["embedding"][list(tokens)]
        for layer in range(LAYERS):
            q, k, v = (
                (x @ weights[f"w{name}{layer}"]).reshape(count, -1, SIZE).swapaxes(0, 1) for name in "qkv"
            )
            scores = np.where(np.tri(count), rotated(q) @ rotated(k).swapaxes(1, 2) / SIZE**0.5, -np.inf)
            shares = np.exp(scores - scores.max(-1, keepdims=True))
            mixed = (shares / shares.sum(-1, keepdims=True)) @ v
            x = x + np.tanh(mixed.swapaxes(0, 1).reshape(count, WIDTH) @ weights[f"wo{layer}"])
        result: Array = x @ weights["head"]
        return result

    def assert_is_greedy(self, prompt: Sequence[int], tokens: Sequence[int], tie: float = 1e-3) -> None:
        assert tokens, "there are no tokens"
        logits = self.logits([*prompt, *tokens[:-1]])[len(prompt) - 1 :]
        shortfalls = logits.max(-1) - logits[np.arange(len(tokens)), tokens]
        assert shortfalls.max() <= tie, f"token {shortfalls.argmax()} is not the likeliest"

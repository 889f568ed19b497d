"""BERT's encoder as ONNX, with seeded weights that have the names of those in transformers' BertModel."""

import numpy as np
import numpy.typing as npt
import onnx
from onnx import TensorProto, helper, numpy_helper

from sluice_tools.seeded import Network

WIDTH = 768
HEADS = 12
TOKENS = 128
MASKED = -1e4  # FP16 can hold it


class Encoder(Network):
    def named(self, name: str, values: npt.ArrayLike, dtype: npt.DTypeLike = np.float32) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.named(f"integers_{len(self.weights)}", values, np.int64)

    def normal(self, name: str, *shape: int, mean: float = 0) -> str:
        return self.named(name, mean + 0.02 * self.random.standard_normal(shape, np.float32))

    def linear(self, x: str, name: str, inputs: int = WIDTH, outputs: int = WIDTH) -> str:
        """The matrix is the transpose of PyTorch's."""
        product = self.node("MatMul", x, self.normal(f"{name}.weight", inputs, outputs))
        return self.node("Add", product, self.normal(f"{name}.bias", outputs))

    def layer_norm(self, x: str, name: str) -> str:
        scale = self.normal(f"{name}.LayerNorm.weight", WIDTH, mean=1)
        bias = self.normal(f"{name}.LayerNorm.bias", WIDTH)
        return self.node("LayerNormalization", x, scale, bias, axis=-1, epsilon=1e-12)

    def gelu(self, x: str) -> str:
        erf = self.node("Erf", self.node("Div", x, self.weight(np.sqrt(2))))
        return self.node("Mul", self.node("Mul", x, self.node("Add", erf, self.weight(1))), self.weight(0.5))

    def embeddings(self, vocabulary: int) -> str:
        words = self.normal("embeddings.word_embeddings.weight", vocabulary, WIDTH)
        positions = self.normal("embeddings.position_embeddings.weight", TOKENS, WIDTH)
        segment = self.normal("embeddings.token_type_embeddings.weight", 1, WIDTH)
        x = self.node("Add", self.node("Gather", words, "input_ids"), self.node("Add", positions, segment))
        return self.layer_norm(x, "embeddings")

    def mask(self) -> str:
        seen = self.node("Cast", "attention_mask", to=TensorProto.BOOL)
        bias = self.node("Where", seen, self.weight(0), self.weight(MASKED))
        return self.node("Unsqueeze", bias, self.integers(1, 2))

    def attention(self, x: str, mask: str, name: str) -> str:
        def heads(role: str, order: list[int]) -> str:
            projected = self.linear(x, f"{name}.self.{role}")
            split = self.node("Reshape", projected, self.integers(0, 0, HEADS, WIDTH // HEADS))
            return self.node("Transpose", split, perm=order)

        scores = self.node("MatMul", heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1]))
        scores = self.node("Add", self.node("Div", scores, self.weight(np.sqrt(WIDTH // HEADS))), mask)
        mixed = self.node("MatMul", self.node("Softmax", scores, axis=-1), heads("value", [0, 2, 1, 3]))
        joined = self.node(
            "Reshape", self.node("Transpose", mixed, perm=[0, 2, 1, 3]), self.integers(0, 0, WIDTH)
        )
        return self.output(joined, x, name, WIDTH)

    def output(self, x: str, skip: str, name: str, inputs: int) -> str:
        projected = self.linear(x, f"{name}.output.dense", inputs)
        return self.layer_norm(self.node("Add", projected, skip), f"{name}.output")

    def layer(self, x: str, mask: str, name: str) -> str:
        x = self.attention(x, mask, f"{name}.attention")
        hidden = self.gelu(self.linear(x, f"{name}.intermediate.dense", outputs=4 * WIDTH))
        return self.output(hidden, x, name, 4 * WIDTH)


def bert(layers: int, vocabulary: int) -> onnx.ModelProto:
    net = Encoder()
    x, mask = net.embeddings(vocabulary), net.mask()
    for layer in range(layers):
        x = net.layer(x, mask, f"encoder.layer.{layer}")
    net.nodes[-1].output[0] = "last_hidden_state"
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", TOKENS])
        for name in ("input_ids", "attention_mask")
    ]
    output = helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, ["batch", TOKENS, WIDTH])
    graph = helper.make_graph(net.nodes, "bert", inputs, [output], net.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

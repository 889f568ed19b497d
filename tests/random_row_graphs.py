"""Random ONNX graphs that move the batch's axis about, and now and then let one row affect another."""

import numpy as np
import onnxruntime

from support import parse

INPUT = (3, 4)  # after the batch


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


class RandomGraph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.lines, self.weights = [], {}
        self.shapes = {"x": ((5, *INPUT), (7, *INPUT))}  # of each tensor of floats, for 5 rows and for 7
        self.last = "x"

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def constant(self, values, dtype=np.int64):
        self.weights[name := f"c{len(self.weights)}"] = np.array(values, dtype)
        return name

    def node(self, text):
        self.lines.append(f"t{len(self.lines)} = {text}")
        return f"t{len(self.lines) - 1}"

    def size(self, tensor, axis):
        return self.node(f"Gather({self.node(f'Shape({tensor})')}, {self.constant([axis])})")

    def sizes(self, parts):
        names = [part if isinstance(part, str) else self.constant([part]) for part in parts]
        return self.node(f"Concat<axis=0>({', '.join(names)})")

    def model(self, output, rank):
        declared = f"[{','.join('?' * rank)}]"
        body = " ".join([*self.lines, f"y = Identity({output})"])
        return parse(f"g (float[N,L,4] x) => (float{declared} y) {{ {body} }}", weights=self.weights)

    def attempt(self, step):
        """Keeps the step if the graph still runs."""
        lines = list(self.lines)
        try:
            output = step()
            model = self.model(output, 1)
            model.graph.output[0].type.tensor_type.ClearField("shape")
            session = session_of(model)
            inputs = (np.ones((rows, *INPUT), np.float32) for rows in (5, 7))
            shapes = tuple(session.run(None, {"x": x})[0].shape for x in inputs)
        except Exception:
            shapes = None
        if shapes and len(shapes[0]) > 0 and 0 < np.prod(shapes[1]) < 20_000:
            self.shapes[output], self.last = shapes, output
        else:
            self.lines = lines

    def any_step(self):
        a, b, shape = self.last, self.pick(*self.shapes), self.shapes[self.last][0]
        axis = int(self.random.integers(-len(shape), len(shape)))
        node, constant, pick = self.node, self.constant, self.pick

        def weight(*dims):
            return constant(self.random.standard_normal(dims), np.float32)

        def some_sizes():
            parts = [
                pick(self.size(b, int(self.random.integers(len(self.shapes[b][0])))), 0, 1, 2, 4)
                for _ in range(pick(1, 2, 3))
            ]
            parts[self.random.integers(len(parts))] = pick(-1, -1, self.size("x", 0))
            return self.sizes(parts)

        def row_numbers():
            count = node(f"Squeeze({self.size('x', 0)})")
            return node(f"Range({constant(0)}, {count}, {constant(1)})")

        moved = [pick(0, 0, 1) for _ in shape]
        order = self.random.permutation(len(shape)).tolist()
        return pick(
            lambda: node(f"{pick('Tanh', 'Relu', 'Neg')}({a})"),
            lambda: node(f"{pick('Add', 'Mul', 'Max')}({a}, {b})"),
            lambda: node(f"Add({a}, {weight(*(pick(1, size) for size in shape[axis:]))})"),
            lambda: node(f"Transpose<perm={order}>({a})"),
            lambda: node(f"Reshape({a}, {some_sizes()})"),
            lambda: node(f"Reshape({a}, {some_sizes()})"),
            lambda: node(f"Reshape({a}, {node(f'Shape({b})')})"),
            lambda: node(f"Expand({a}, {node(f'Shape({b})')})"),
            lambda: node(f"Flatten<axis={axis}>({a})"),
            lambda: node(f"Unsqueeze({a}, {constant([axis])})"),
            lambda: node(f"Squeeze({a}{pick('', ', ' + constant([axis]))})"),
            lambda: node(f"{pick('ReduceMax', 'ReduceSum')}<keepdims={pick(0, 1)}>({a}, {constant([axis])})"),
            lambda: node(f"{pick('Softmax', 'LogSoftmax')}<axis={axis}>({a})"),
            lambda: node(f"LayerNormalization<axis={axis}>({a}, {weight(*shape[axis:])})"),
            lambda: node(f"CumSum({a}, {constant(axis)})"),
            lambda: node(f"Trilu({a})"),
            lambda: node(f"Concat<axis={axis}>({a}, {b})"),
            lambda: node(f"Gather<axis={axis}>({a}, {constant(pick(0, [-1], [0, 0]))})"),
            lambda: node(f"Gather<axis={axis}>({a}, {row_numbers()})"),
            lambda: node(
                f"Add({a}, {node(f'Cast<to=1>({pick(row_numbers(), self.size(b, 0), self.size(b, -1))})')})"
            ),
            lambda: node(
                f"Slice({a}, {constant([pick(0, 1, -1)])}, {pick(constant([pick(2, -1, 2**62, -(2**62))]), self.size(b, 0))}, {constant([axis])}, {constant([pick(1, 1, -1, 2)])})"
            ),
            lambda: node(f"Pad({a}, {constant([*moved, *(pick(0, -size) for size in moved)])})"),
            lambda: node(f"Tile({a}, {constant([pick(1, 1, 2) for _ in shape])})"),
            lambda: node(f"MatMul({a}, {pick(b, weight(shape[-1], 2), weight(shape[-1]))})"),
            lambda: node(f"Gemm<transA={pick(0, 1)}, transB=1>({a}, {pick(b, weight(2, pick(*shape)))})"),
            lambda: node(
                f'Einsum<equation="{pick("abc,abc->ab", "abc,dbc->abc", "ab,ab->b", "abc,adc->bda")}">({a}, {b})'
            ),
            lambda: node(f"Conv<pads=[1,1]>({a}, {weight(2, shape[1], 3)})"),
            lambda: node(f"{pick('GlobalAveragePool', 'MaxPool<kernel_shape=[2]>')}({a})"),
        )()

    def rare_mixing(self):
        """It does nothing unless some row has a huge value."""
        largest = self.node(f"ReduceMax<keepdims=0>({self.last})")
        floor = self.node(f"Sub({largest}, {self.constant(1e4, np.float32)})")
        return self.node(f"Max({self.last}, {floor})")

    def rows_first(self):
        """As an export would that takes some axis that grows with the batch for its rows."""
        five, seven = self.shapes[self.last]
        axis = self.pick(*(i for i in range(len(five)) if five[i] != seven[i]))
        moved = self.node(
            f"Transpose<perm={[axis, *(i for i in range(len(five)) if i != axis)]}>({self.last})"
        )
        return self.node(f"Reshape({moved}, {self.sizes([self.size('x', 0), -1])})")


def random_graph(seed):
    graph = RandomGraph(seed)
    steps = [graph.any_step] * int(graph.random.integers(2, 9))
    if seed % 5 == 0:
        steps[graph.random.integers(len(steps))] = graph.rare_mixing
    for step in [*steps, graph.rows_first]:
        graph.attempt(step)
    return graph.model(graph.last, len(graph.shapes[graph.last][0]))


def requests_for(seed, length=INPUT[0]):
    """One has huge values."""
    random = np.random.default_rng(seed)
    scaled = ((1, 1), (2, 1), (1, 1e6), (1, 1))
    return [
        random.standard_normal((rows, length, 4), np.float32) * np.float32(scale) for rows, scale in scaled
    ]

"""Seeded random ONNX graphs, rich in the patterns that passes look for and in near misses of them."""

import math

import numpy as np
from onnx import helper

from small_models import small_model

SIZES = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 32, 48]
LARGEST = 30_000


class RandomGraph:
    """`model` and `feeds`. Values stay near one and no operator has steps, so rounding stays small."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs, self.feeds = [], {}, {}, {}
        self.shapes = {}  # Of the float values that later operators may pick.
        self.batch = self.pick([1, 2, 3])
        rank = self.pick([2, 3, 3, 4, 4])
        sizes = [self.pick(SIZES[: 9 if rank == 4 and axis else None]) for axis in range(rank - 1)]
        self.add_input([self.batch, *sizes], symbolic=self.chance(0.5))
        moves = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        for _ in range(self.pick(range(3, 14))):
            names = list(self.shapes)
            x = names[-1] if self.chance(0.75) else self.pick(names)
            grown = self.pick(moves)(x, self.shapes[x])
            if grown and 0 < math.prod(grown[1]) <= LARGEST:
                self.shapes[grown[0]] = list(grown[1])
        names = list(self.shapes)
        outputs = sorted({names[-1], *(self.pick(names) for _ in range(self.pick([0, 0, 1, 2])))})
        self.model = small_model(self.nodes, self.inputs, outputs, self.weights, opset=20)

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def chance(self, probability):
        return self.random.random() < probability

    def node(self, op, *inputs, count=1, **attributes):
        outputs = [f"v{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(op, inputs, outputs, f"n{len(self.nodes)}", **attributes))
        return outputs if op == "Split" else outputs[0]

    def constant(self, value, dtype=np.float32):
        self.weights[f"w{len(self.weights)}"] = np.asarray(value, dtype)
        return f"w{len(self.weights) - 1}"

    def ints(self, value):
        return self.constant(value, np.int64)

    def weight(self, shape, fan_in=1):
        return self.constant(self.random.standard_normal(shape) / math.sqrt(fan_in))

    def add_input(self, shape, symbolic=False):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = np.float32, ["batch", *shape[1:]] if symbolic else shape
        self.feeds[name] = np.asarray(self.random.standard_normal(shape), np.float32)
        self.shapes[name] = shape
        return name

    def partner(self, shape):
        """Something that broadcasts to `shape`: an earlier value, a weight or a new input."""
        alike = [name for name, other in self.shapes.items() if other == shape]
        if alike and self.chance(0.6):
            return self.pick(alike)
        thin = [size if self.chance(0.6) else 1 for size in shape][self.pick(range(len(shape) + 1)) :]
        return self.weight(thin) if self.chance(0.8) else self.add_input(thin)

    def either_order(self, op, a, b):
        return self.node(op, a, b) if self.chance(0.5) else self.node(op, b, a)

    def exposed(self, x, shape):
        """Sometimes lets others use the middle of a pattern, which then must not vanish."""
        if self.chance(0.15) and math.prod(shape) <= LARGEST:
            self.shapes[x] = list(shape)
        return x

    def epilogue(self, x, shape):
        for _ in range(self.pick(range(4))):
            x, _ = self.pick([self.grow_activation, self.grow_arithmetic])(self.exposed(x, shape), shape)
        return x, shape

    def grow_activation(self, x, shape):
        kind = self.pick(
            ["Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSwish", "HardSigmoid", "other"]
        )
        if kind == "Clip":
            low = self.constant(self.pick([0, -1])) if self.chance(0.8) else ""
            return self.node(kind, x, low, self.constant(self.pick([1, 6]))), shape
        if kind == "other":
            kind = self.pick(["Neg", "Abs", "Erf", "Elu", "Softplus", "Sin", "Gelu", "Identity", "Softsign"])
        return self.node(kind, x), shape

    def grow_arithmetic(self, x, shape):
        if self.chance(0.1):
            return self.node("Div", x, self.constant(self.pick([1, 2, -3]))), shape
        op = self.pick(["Add", "Add", "Add", "Mul", "Sub", "Max", "Min"])
        other = self.partner(shape)
        if op == "Mul" and other not in self.weights:
            other = self.node("Tanh", other)
        return self.either_order(op, x, other), shape

    def grow_wider(self, x, shape):
        wider = [self.pick([1, 2])] * (len(shape) < 4) + [self.pick([2, 3]) if n == 1 else n for n in shape]
        if self.chance(0.5):
            return self.node("Expand", x, self.ints(wider)), wider
        return self.either_order("Add", x, self.weight(wider)), wider

    def grow_gate(self, x, shape):
        gated = x if self.chance(0.8) else self.partner(shape)
        gate = self.exposed(self.node(self.pick(["Sigmoid", "HardSigmoid"]), x), shape)
        return self.either_order("Mul", gated, gate), shape

    def grow_gelu(self, x, shape):
        erf = self.node("Erf", self.node("Div", x, self.constant(self.pick([2**0.5] * 4 + [1.4]))))
        total = self.exposed(self.either_order("Add", erf, self.constant(1)), shape)
        half = self.constant(self.pick([0.5] * 4 + [0.25]))
        a, b, c = (x, total, half) if self.chance(0.5) else (x, half, total)
        return self.either_order("Mul", self.either_order("Mul", a, b), c), shape

    def grow_where(self, x, shape):
        mask = self.node("Greater", self.add_input(shape[-1:]), self.constant(0))
        return self.node("Where", mask, x, self.partner(shape)), shape

    def grow_cast(self, x, shape):
        return self.node("Cast", self.node("Neg", self.node("Cast", x, to=11)), to=1), shape

    def grow_linear(self, x, shape):
        if not shape:
            return None
        width = self.pick([*SIZES, 64, 80])
        if len(shape) == 2 and self.chance(0.5):
            flipped, bias = self.pick([0, 1]), self.weight(self.pick([[width], [1], [shape[0], 1]]))
            weight = self.weight([width, shape[1]] if flipped else [shape[1], width], shape[1])
            y = self.node(
                "Gemm",
                x,
                weight,
                bias,
                transB=flipped,
                alpha=self.pick([1.0, 0.5]),
                beta=self.pick([1.0, 2.0]),
            )
        else:
            y = self.node("MatMul", x, self.weight([shape[-1], width], shape[-1]))
        return self.epilogue(y, [*shape[:-1], width])

    def grow_attention(self, x, shape):
        if len(shape) != 3:
            return None
        heads, depth, length = self.pick([1, 2, 3]), self.pick([4, 8, 16]), shape[1]

        def project(order):
            y = self.node("MatMul", x, self.weight([shape[2], heads * depth], shape[2]))
            y = self.either_order("Add", y, self.weight([heads * depth]))
            return self.node(
                "Transpose", self.node("Reshape", y, self.ints([0, 0, heads, depth])), perm=order
            )

        square = [shape[0], heads, length, length]
        scores = self.node("MatMul", self.node("Tanh", project([0, 2, 1, 3])), project([0, 2, 3, 1]))
        scores = self.node(self.pick(["Mul", "Div"]), scores, self.constant(self.pick([0.7, 1.5])))
        if self.chance(0.6):
            scores = self.either_order("Add", scores, self.partner(square))
        weights = self.exposed(self.node("Softmax", scores, axis=self.pick([-1, -1, 3, 2])), square)
        y = self.node("Transpose", self.node("MatMul", weights, project([0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return self.node("Reshape", y, self.ints([0, 0, -1])), [*shape[:2], heads * depth]

    def grow_relative_scores(self, x, shape):
        """A product with the embeddings of distances, from which each key's is picked or skewed."""
        if len(shape) < 2 or math.prod(shape[:-1]) * shape[-2] > LARGEST:
            return None
        *leading, length, depth = shape
        distances, reach, kept = 2 * length - 1, self.pick(range(length)), [0] * len(leading)
        table = self.weight([2 * reach + 1, depth], depth)
        table = self.node("Pad", table, self.ints([length - 1 - reach, 0] * 2))
        columns = self.node("Transpose", table)
        if leading and self.chance(0.7):
            columns = self.node("Unsqueeze", columns, self.ints([0]))
        y = self.exposed(self.node("MatMul", x, columns), [*leading, length, distances])
        square = [*leading, length, length]
        if self.chance(0.4):
            index = self.ints(self.random.integers(-distances, distances, square))
            return self.node("GatherElements", y, index, axis=-1), square
        before = self.pick([0, 1, 1])
        y = self.node("Pad", y, self.ints([before, 1 - before]), "", self.ints([-1]))
        y = self.node("Reshape", y, self.ints([*kept, 2 * length, length]))
        y = self.node("Slice", y, *(self.ints([n]) for n in (1, 2 * length, -2)))
        y = self.node("Reshape", y, self.ints([*kept, length, distances]))
        first = self.pick([0, 0, length - 1])
        return self.node("Slice", y, *(self.ints([n]) for n in (first, first + length, -1))), square

    def window(self, sizes):
        count = len(sizes)
        kernel = [self.pick([1, 3, 3, 3, 2, 5])] * count
        strides, dilations = [self.pick([1, 1, 2])] * count, [self.pick([1, 1, 1, 2])] * count
        pads = [k // 2 if self.chance(0.8) else self.pick(range(k)) for k in kernel * 2]
        reach = [
            n + pads[i] + pads[i + count] - dilations[i] * (kernel[i] - 1) - 1 for i, n in enumerate(sizes)
        ]
        attributes = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}
        return attributes, [n // strides[0] + 1 for n in reach] if min(reach) >= 0 else None

    def grow_convolution(self, x, shape):
        attributes, sizes = self.window(shape[2:]) if len(shape) in (3, 4) else (None, None)
        if not sizes:
            return None
        groups = self.pick([1, 1, shape[1], math.gcd(shape[1], 4)])
        channels = groups * self.pick([*SIZES, 64] if groups == 1 else [1, 1, 2])
        filter_shape = [channels, shape[1] // groups, *attributes["kernel_shape"]]
        bias = [self.weight([channels])] * self.chance(0.5)
        weight = self.weight(filter_shape, math.prod(filter_shape[1:]))
        y, shape = (
            self.node("Conv", x, weight, *bias, group=groups, **attributes),
            [shape[0], channels, *sizes],
        )
        if self.chance(0.5):
            y, _ = self.grow_batch_norm(self.exposed(y, shape), shape)
        y, shape = self.epilogue(y, shape)
        return (self.chance(0.4) and self.grow_convolution(self.exposed(y, shape), shape)) or (y, shape)

    def grow_batch_norm(self, x, shape):
        if len(shape) < 2:
            return None
        variance = self.constant(self.random.uniform(0.5, 2, shape[1]))
        return self.node(
            "BatchNormalization", x, *(self.weight(shape[1:2]) for _ in range(3)), variance
        ), shape

    def grow_pool(self, x, shape):
        attributes, sizes = self.window(shape[2:]) if len(shape) in (3, 4) else (None, None)
        if not sizes or attributes["dilations"][0] > 1:
            return None
        if self.chance(0.5):
            return self.node("MaxPool", x, **attributes), shape[:2] + sizes
        return self.node("AveragePool", x, count_include_pad=self.pick([0, 1]), **attributes), shape[
            :2
        ] + sizes

    def grow_pad(self, x, shape):
        if len(shape) < 2:
            return None
        pads = [
            self.pick([0, 1, 2]) if i % len(shape) > self.pick([0, 1, 1]) else 0
            for i in range(2 * len(shape))
        ]
        y = self.node(
            "Pad",
            x,
            self.ints(pads),
            self.constant(self.pick([0, 0, 1])),
            mode=self.pick(["constant", "constant", "edge"]),
        )
        shape = [n + pads[i] + pads[i + len(shape)] for i, n in enumerate(shape)]
        return self.grow_convolution(self.exposed(y, shape), shape) or (y, shape)

    def grow_layer_norm(self, x, shape):
        if not shape:
            return None
        axes = self.ints(self.pick([[-1], [-1], [0], list(range(len(shape)))]))
        centred = self.node("Sub", x, self.node("ReduceMean", x, axes)) if self.chance(0.7) else x
        variance = self.node(
            "ReduceMean", self.node("Pow", self.exposed(centred, shape), self.constant(2)), axes
        )
        y = self.node("Div", centred, self.node("Sqrt", self.node("Add", variance, self.constant(0.1))))
        if self.chance(0.7):
            y = self.either_order(
                "Mul", y, self.weight(shape[-1:]) if self.chance(0.7) else self.partner(shape)
            )
            y = self.either_order("Add", y, self.weight(shape[-1:]))
        return y, shape

    def grow_along_axis(self, x, shape):
        if not shape:
            return None
        axis = self.pick(range(len(shape)))
        op = self.pick(["Softmax", "LogSoftmax", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"])
        if "Softmax" in op:
            return self.node(op, x, axis=axis), shape
        keep = self.pick([0, 1])
        return self.node(op, x, self.ints([axis]), keepdims=keep), shape[:axis] + [1] * keep + shape[
            axis + 1 :
        ]

    def grow_transpose(self, x, shape):
        order = self.random.permutation(len(shape)).tolist()
        return (self.node("Transpose", x, perm=order), [shape[i] for i in order]) if shape else None

    def grow_reshape(self, x, shape):
        if len(shape) < 2 or (len(shape) < 4 and self.chance(0.4)):
            axis = self.pick(range(len(shape) + 1))
            return self.node("Unsqueeze", x, self.ints([axis])), [*shape[:axis], 1, *shape[axis:]]
        kept = self.pick(range(len(shape) - 1))
        target = self.node("Concat", self.node("Shape", x, end=kept), self.ints([-1]), axis=0)
        return self.node("Reshape", x, target), [*shape[:kept], math.prod(shape[kept:])]

    def grow_slice(self, x, shape):
        if not shape:
            return None
        axis, step = self.pick(range(len(shape))), self.pick([1, 1, 2, -1, -2])
        start, end = (self.pick([0, 1, -3]), self.pick([-1, 2**63 - 1])) if step > 0 else (-1, -(2**63))
        y = self.node("Slice", x, *(self.ints([n]) for n in (start, end, axis, step)))
        return y, [*shape[:axis], len(range(shape[axis])[start:end:step]), *shape[axis + 1 :]]

    def grow_gather(self, x, shape):
        if not 0 < len(shape) < 5:
            return None
        axis, sizes = self.pick(range(len(shape))), self.pick([[], [1], [5], [2, 2]])
        index = self.ints(self.random.integers(-shape[axis], shape[axis], sizes))
        return self.node("Gather", x, index, axis=axis), shape[:axis] + sizes + shape[axis + 1 :]

    def grow_few_rows(self, x, shape):
        """Layers that work row by row, of which few rows are kept."""
        for _ in range(self.pick([1, 2, 3])):
            grow = self.pick([self.grow_linear, self.grow_layer_norm, self.grow_attention, self.grow_reshape])
            x, shape = grow(self.exposed(x, shape), shape) or (x, shape)
        if len(shape) < 2:
            return x, shape
        axis = self.pick(range(len(shape) - 1))
        index = self.random.integers(-shape[axis], shape[axis], self.pick([(), (1,), (2,)]))
        kept = [*shape[:axis], *np.shape(index), *shape[axis + 1 :]]
        return self.node("Gather", x, self.ints(index), axis=axis), kept

    def grow_concat(self, x, shape):
        if not shape:
            return None
        axis, count = self.pick(range(len(shape))), self.pick([1, 2, 3])
        alike = [x] + [name for name, other in self.shapes.items() if other == shape]
        pieces = [self.epilogue(self.pick(alike), shape)[0] for _ in range(count)]
        return self.node("Concat", *pieces, axis=axis), [
            *shape[:axis],
            count * shape[axis],
            *shape[axis + 1 :],
        ]

    def grow_glu(self, x, shape):
        axis = self.pick(range(len(shape))) if shape else None
        if axis is None or shape[axis] % 2:
            return None
        half = [*shape[:axis], shape[axis] // 2, *shape[axis + 1 :]]
        a, b = self.node("Split", x, count=2, axis=axis, num_outputs=2)[:: self.pick([1, 1, -1])]
        return self.either_order("Mul", self.exposed(a, half), self.node("Sigmoid", b)), half

    def grow_restack(self, x, shape):
        axis = self.pick(range(len(shape))) if shape else None
        if axis is None or shape[axis] > 8:
            return None
        rest, count = shape[:axis] + shape[axis + 1 :], shape[axis]
        pieces = self.node("Split", x, count=count, axis=axis, num_outputs=count)
        pieces = [self.exposed(self.node("Squeeze", piece, self.ints([axis])), rest) for piece in pieces]
        if self.chance(0.3):
            pieces = [self.epilogue(self.pick(pieces), rest)[0] for _ in pieces]
        axis = self.pick(range(len(shape)))
        pieces = [self.node("Unsqueeze", piece, self.ints([axis])) for piece in pieces]
        return self.node("Concat", *pieces, axis=axis), [*rest[:axis], count, *rest[axis:]]

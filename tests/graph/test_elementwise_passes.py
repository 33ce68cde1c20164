"""Identities, activation and normalisation patterns, and chains. Graphs are written as formulas."""

import math

import numpy as np
import pytest
from onnx import TensorProto, helper

import ebb
from small_models import small_model

ROOT = math.sqrt(2 / math.pi)
SHAPE = (3, 6, 20)


class Value:
    """A value of a graph under construction. Arithmetic and `.Name(...)` add ONNX nodes."""

    def __init__(self, graph, name):
        self.graph, self.name = graph, name

    def node(self, kind, *inputs, **attributes):
        nodes, weights = self.graph
        names = []
        for x in inputs:
            if not isinstance(x, Value):
                weights[f"c{len(weights)}"] = x if isinstance(x, np.ndarray) else np.float32(x)
            names.append(x.name if isinstance(x, Value) else f"c{len(weights) - 1}")
        nodes.append(helper.make_node(kind, names, [f"v{len(nodes)}"], **attributes))
        return Value(self.graph, nodes[-1].output[0])

    def __getattr__(self, kind):
        if kind.startswith("_"):
            raise AttributeError(kind)
        return lambda *others, **attributes: self.node(kind, self, *others, **attributes)

    def mean(self, *axes, keepdims=1):
        return self.ReduceMean(np.array(axes), keepdims=keepdims)

    def part(self, start, end, axis=2, step=1):
        return self.Slice(*(np.array([n]) for n in (start, end, axis, step)))


for method, kind in {"add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div", "pow": "Pow"}.items():
    setattr(Value, f"__{method}__", lambda a, b, kind=kind: a.node(kind, a, b))
    setattr(Value, f"__r{method}__", lambda a, b, kind=kind: a.node(kind, b, a))


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def optimised_operators(formula, *arrays, exact=False):
    """Checks the optimised graph against the plain one. The first axis of the first input is symbolic."""
    feeds = {f"x{i}": x for i, x in enumerate(arrays or [2 * random(*SHAPE)])}
    graph = ([], {})
    results = formula(*(Value(graph, name) for name in feeds))
    outputs = [x.name for x in (results if isinstance(results, list) else [results])]
    inputs = {name: (x.dtype, ["n", *x.shape[1:]] if name == "x0" else x.shape) for name, x in feeds.items()}
    data = small_model(graph[0], inputs, outputs, graph[1]).SerializeToString()
    model = ebb.load(data)
    found, expected = model.run(feeds), ebb.load(data, optimize=False).run(feeds)
    for name in outputs:
        tolerance = 0 if exact else 1e-5
        np.testing.assert_allclose(found[name], expected[name], tolerance, tolerance, strict=True)
    return model._ops()


def layer_norm(x, *axes, eps=1e-5):
    centered = x - x.mean(*axes)
    return centered / ((centered**2).mean(*axes) + eps).Sqrt()


def shifted(x, axis):
    return x - x.ReduceMax(np.array([axis]))


WEIGHT, BIAS = random(20, seed=1), random(20, seed=2)

PATTERNS = [
    ("gelu", lambda x: x * ((x / math.sqrt(2)).Erf() + 1) * 0.5),
    ("gelu", lambda x: (0.5 * x) * (1 + (x * math.sqrt(0.5)).Erf())),
    ("gelu", lambda x: x * (0.5 * (1 + (x / math.sqrt(2)).Erf()))),
    ("gelu", lambda x: (0.5 + (x / math.sqrt(2)).Erf() / 2) * x),
    ("gelu_tanh", lambda x: 0.5 * x * (1 + (ROOT * (x + 0.044715 * x**3)).Tanh())),
    ("gelu_tanh", lambda x: 0.5 * x * (1 + (x * ROOT * (1 + 0.044715 * x * x)).Tanh())),
    ("gelu_tanh", lambda x: x * (0.5 * (1 + (ROOT * (x + 0.044715 * (x * (x * x)))).Tanh()))),
    ("silu", lambda x: x.Sigmoid() * x),
    ("hardswish", lambda x: x * x.HardSigmoid(alpha=1 / 6)),
    ("hardswish", lambda x: x * (x + 3).Clip(0, 6) / 6),
    ("hardswish", lambda x: x * ((x + 3).Relu().Min(6) / 6)),
    ("glu", lambda x: x.part(0, 10) * x.part(10, 99).Sigmoid()),
    ("glu", lambda x: x.part(3, 6, 1).Sigmoid() * x.part(0, 3, 1)),
    ("layer_norm", lambda x: layer_norm(x, -1) * WEIGHT + BIAS),
    ("layer_norm", lambda x: layer_norm(x, 1, 2)),
    ("layer_norm", lambda x: layer_norm(x, 2) + BIAS.reshape(1, 1, 20)),
    ("rms_norm", lambda x: x * (1 / ((x**2).mean(-1) + 1e-6).Sqrt()) * WEIGHT),
    ("rms_norm", lambda x: ((x * x).mean(-1) + 1e-6).Sqrt().Reciprocal() * x),
    ("rms_norm", lambda x: x * (1e-6 + (x * x).mean(-1)) ** -0.5),
    ("softmax", lambda x: (e := shifted(x, 1).Exp()) / e.ReduceSum(np.array([1]))),
    ("log_softmax", lambda x: (s := shifted(x, 2)) - s.Exp().ReduceSum(np.array([-1])).Log()),
    ("clamp", lambda x: x.Max(-1).Min(2).Clip(0.5, 3)),
    ("clamp", lambda x: x.Clip(2, 1).Clip(3, 4)),
    ("exp", lambda x: ((1 * x - 0) / 1).Neg().Neg().Exp()),
]

NEAR_MISSES = [
    ("softmax", lambda x: (e := shifted(x, 1).Exp()) / e.ReduceSum(np.array([2]))),
    ("log_softmax", lambda x: x - shifted(x, 2).Exp().ReduceSum(np.array([2])).Log()),
    ("gelu", lambda x: x * ((x / 1.414).Erf() + 1) * 0.5),
    ("gelu", lambda x: x * ((x / math.sqrt(2)).Erf() + 1) * 0.25),
    ("gelu", lambda x: (x + 1) * ((x / math.sqrt(2)).Erf() + 1) * 0.5),
    ("gelu", lambda x: 0.5 / (x * ((x / math.sqrt(2)).Erf() + 1))),
    ("gelu_tanh", lambda x: 0.5 * x * (1 + (ROOT * (x + 0.044715 * x**2)).Tanh())),
    ("silu", lambda x: x * (1.702 * x).Sigmoid()),
    ("silu", lambda x: x / x.Sigmoid()),
    ("silu", lambda x: x.Exp() * x.Sigmoid()),
    ("hardswish", lambda x: x * x.HardSigmoid(alpha=0.2)),
    ("hardswish", lambda x: x * (x + 3).Clip(0, 5) / 6),
    ("glu", lambda x: x.part(10, 20) * x.part(0, 10).Sigmoid()),
    ("glu", lambda x: x.part(0, 5) * x.part(5, 10).Sigmoid()),
    ("glu", lambda x: x.part(0, 20, step=2) * x.part(10, 20).Sigmoid()),
    ("layer_norm", lambda x: layer_norm(x, 1)),
    ("layer_norm", lambda x: (c := x - x.mean(1, 2)) / ((c**2).mean(2) + 1e-5).Sqrt()),
    ("rms_norm", lambda x: x / ((x * x.Abs()).Abs().mean(-1) + 1e-6).Sqrt()),
]


@pytest.mark.parametrize(("name", "formula"), PATTERNS)
def test_patterns_become_one_operator(name, formula):
    assert optimised_operators(formula) == [name]


@pytest.mark.parametrize(("name", "formula"), NEAR_MISSES)
def test_near_misses_are_left_alone(name, formula):
    assert name not in optimised_operators(formula)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: (layer_norm(x, 2) + BIAS) * WEIGHT,
        lambda x: layer_norm(x, 2) * random(6, 1) + random(6, 20),
        lambda x: layer_norm(x, 2) * WEIGHT.reshape(1, 1, 1, 20),
        lambda x: [y := layer_norm(x, 2), y * WEIGHT],
    ],
)
def test_what_cannot_be_absorbed_stays_separate(formula):
    assert len(optimised_operators(formula)) == 2


def test_a_neutral_constant_still_adds_axes():
    assert optimised_operators(lambda x: x * np.ones((1, 1, 1, 1), np.float32)) == ["mul"]


def test_adding_zero_still_clears_the_sign_of_zero():
    optimised_operators(lambda x: 1 / (x + 0), np.array([-0.0, 0.0], np.float32), exact=True)


@pytest.mark.parametrize("shape", [(1, 1, 1), (4, 500, 3), (3, 7, 2500), (0, 2, 3)])
def test_a_chain_with_broadcasting_and_mixed_dtypes(shape):
    def formula(x, row, column, mask):
        y = (x * row).Tanh()
        steps = (y * 9).Cast(to=TensorProto.INT64) + column
        half = steps.Cast(to=TensorProto.FLOAT16).Sigmoid().Cast(to=TensorProto.FLOAT)
        return mask.And(y.Greater(0)).Where(half * y, y - 1)

    arrays = [random(*shape), random(shape[2]), np.arange(shape[1])[:, None] % 5, random(*shape[1:]) > 0]
    assert optimised_operators(formula, *arrays, exact=True) == ["elementwise"]


def test_a_chain_does_not_repeat_broadcast_work_or_hide_outputs():
    arrays = random(5, 7), random(7)
    assert optimised_operators(lambda x, row: (x + row.Exp()).Abs(), *arrays) == ["exp", "elementwise"]
    assert optimised_operators(lambda x: [y := x.Exp(), (y + 1).Log()]) == ["exp", "elementwise"]


def test_a_lone_batch_norm_joins_the_chain():
    parameters = [random(6, seed=seed) ** 2 for seed in range(4)]
    assert optimised_operators(lambda x: x.BatchNormalization(*parameters).Relu(), exact=True) == [
        "elementwise"
    ]


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_keep_their_bits(seed):
    """Wide enough, and long enough, to pass the limits on a chain's inputs, buffers and steps."""
    rng = np.random.default_rng(seed)
    shapes = [(9, 130)] + [[(130,), (9, 1), (9, 130), ()][i] for i in rng.integers(4, size=rng.integers(12))]

    def formula(*inputs):
        values, unused = list(inputs), []
        for _ in range(rng.integers(2, 70)):
            a, b = (values[i] for i in rng.integers(len(values), size=2))
            kind = rng.choice(["Add", "Sub", "Mul", "Max", "Tanh", "Abs", "Sin"])
            values.append(a.node(kind, a) if kind in ("Tanh", "Abs", "Sin") else a.node(kind, a, b))
            unused.append(values[-1])
        return [values[len(inputs)], sum(unused[1:], unused[0])]

    optimised_operators(formula, *(random(*shape, seed=i) for i, shape in enumerate(shapes)), exact=True)

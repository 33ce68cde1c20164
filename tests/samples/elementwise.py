"""Unary operators, activations, and operators of several inputs that broadcast."""

from samples import ANY, FLOATING, INTEGERS, NUMBERS, Input, Sample

LARGE = (512, 1024)
BITS = ("bool", *INTEGERS)
POSITIVE = {"low": 0.3, "high": 3}
UNIT = {"low": -0.9, "high": 0.9}


def unary(name, operators=None, dtypes=ANY, derivatives=2, timed=False, **bounds):
    return Sample(
        name if operators is None else operators,
        lambda torch, x: getattr(torch, name)(x),
        [Input(3, 5, **bounds)],
        dtypes=dtypes,
        derivatives=derivatives,
        method=name,
        bench=[LARGE] if timed else None,
    )


def activation(operators, name, dtypes=FLOATING, timed=False, **settings):
    return Sample(
        operators,
        lambda torch, x: getattr(torch.nn.functional, name)(x, **settings),
        [Input(3, 7, low=-5, high=5)],
        dtypes=dtypes,
        bench=[LARGE] if timed else None,
    )


def binary(name, operators=None, dtypes=ANY, derivatives=2, timed=False, first=None, **second):
    return Sample(
        name if operators is None else operators,
        lambda torch, a, b: getattr(torch, name)(a, b),
        [Input(3, 1, 4, **(first or {})), Input(2, 4, **second)],
        dtypes=dtypes,
        derivatives=derivatives,
        method=name,
        bench=[LARGE, LARGE[1:]] if timed else None,
    )


def mask(*shape):
    return Input(*shape, dtype="bool")


SMALL = {"low": 0, "high": 4}
DIVISOR = {"low": 1, "high": 4}
DIVIDEND = {"low": -9, "high": 9}

SAMPLES = [
    *(unary(name, dtypes=NUMBERS) for name in ("abs", "neg", "floor", "ceil", "round", "trunc")),
    *(unary(name, timed=True, **UNIT) for name in ("exp", "tanh", "sigmoid", "erf", "sin")),
    *(unary(name, **UNIT) for name in ("sign", "expm1", "cos", "tan", "atan", "sinh", "cosh", "asinh")),
    *(unary(name, **UNIT) for name in ("asin", "acos", "atanh")),
    *(unary(name, **POSITIVE) for name in ("sqrt", "rsqrt", "reciprocal", "log1p")),
    unary("log", timed=True, **POSITIVE),
    unary("acosh", low=1.2, high=4),
    *(unary(name, "log", **POSITIVE) for name in ("log2", "log10")),
    unary("exp2", "pow"),
    unary("square", "mul"),
    unary("frac", "trunc", FLOATING),
    unary("nan_to_num", "where"),
    *(unary(name, (), derivatives=0) for name in ("isnan", "isinf", "isfinite")),
    unary("logical_not", derivatives=0),
    unary("bitwise_not", dtypes=BITS, derivatives=0),
    activation("relu", "relu", NUMBERS, timed=True),
    activation("gelu", "gelu", timed=True),
    activation("gelu_tanh", "gelu", approximate="tanh"),
    activation("silu", "silu", timed=True),
    activation("hardswish", "hardswish"),
    activation("hardsigmoid", "hardsigmoid"),
    activation("leaky_relu", "leaky_relu", negative_slope=0.2),
    activation("elu", "elu", alpha=0.7),
    activation("elu", "selu"),
    activation("expm1", "celu", alpha=0.7),
    activation("softplus", "softplus", beta=2, threshold=7),
    activation("softplus", "logsigmoid"),
    activation("softplus", "mish"),
    Sample("where", lambda torch, x, w: torch.nn.functional.prelu(x, w), [Input(2, 3, 4), Input(3)]),
    Sample("glu", lambda torch, x: torch.nn.functional.glu(x), [Input(3, 10)], bench=[(128, 1000)]),
    Sample("glu", lambda torch, x: torch.nn.functional.glu(x, 0), [Input(4, 3, 2)]),
    Sample(
        "clamp",
        lambda torch, x: torch.clamp(x, -0.5, 1.5),
        [Input(3, 5)],
        dtypes=ANY,
        method="clamp",
        args=(-0.5, 1.5),
    ),
    Sample(
        ("clamp_min", "clamp_max"),
        lambda torch, x, low, high: torch.clamp(x, low, high),
        [Input(3, 5), Input(5, high=0.5), Input(3, 1, low=0)],
        dtypes=NUMBERS,
        method="clamp",
    ),
    *(binary(name, timed=True) for name in ("add", "mul")),
    *(binary(name) for name in ("maximum", "minimum")),
    binary("sub", dtypes=NUMBERS),
    binary("div", **DIVISOR),
    binary("atan2", **DIVISOR),
    binary("pow", dtypes=NUMBERS, first=POSITIVE, **SMALL),
    *(binary(name, dtypes=NUMBERS, first=DIVIDEND, **DIVISOR) for name in ("remainder", "fmod")),
    binary("floor_divide", "floor_div", NUMBERS, first=DIVIDEND, **DIVISOR),
    Sample(
        "trunc_div",
        lambda torch, a, b: torch.div(a, b, rounding_mode="trunc"),
        [Input.of([[7, 3, 5], [1, 9, 11]]), Input.of([2, 4, 6])],
        dtypes=NUMBERS,
    ),
    *(
        binary(name, derivatives=0)
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or")
    ),
    binary("logical_xor", "ne", derivatives=0),
    *(binary(f"bitwise_{name}", dtypes=BITS, derivatives=0) for name in ("and", "or", "xor")),
    *(binary(f"bitwise_{side}_shift", dtypes=INTEGERS, derivatives=0, **SMALL) for side in ("left", "right")),
    binary("logaddexp", "log1p", FLOATING),
    binary("isclose", "le", derivatives=0),
    Sample(
        "add",
        lambda torch, x, y: x + y,
        [Input(3, 4), Input(3, 4)],
        dtypes=ANY,
        method="add",
        bench=[(4,), (4,)],
    ),
    Sample("mul", lambda torch, x, y: 2.5 * x / 3 - y * 1.5, [Input(), Input()], dtypes=ANY),
    Sample(
        "pow",
        lambda torch, x: [x**p for p in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.7)] + [2**x],
        [Input(3, 4, **POSITIVE)],
        dtypes=FLOATING,
    ),
    Sample(
        "where",
        lambda torch, a, b, c: torch.where(c, a, b),
        [Input(3, 4), Input(4), mask(3, 1)],
        dtypes=ANY,
        bench=[LARGE] * 3,
    ),
    Sample(
        "where",
        lambda torch, x, m: x.masked_fill(m, 1),
        [Input(3, 4), mask(4)],
        dtypes=ANY,
        method="masked_fill",
        args=(1,),
    ),
    Sample(
        (),
        lambda torch, a, b, w: [torch.lerp(a, b, w), torch.lerp(a, b, 0.7)],
        [Input(3, 4), Input(4), Input(3, 1)],
    ),
    Sample(
        (),
        lambda torch, x, a, b: torch.addcmul(x, a, b, value=2),
        [Input(3, 4), Input(4), Input(3, 1)],
        dtypes=NUMBERS,
    ),
    Sample(
        (),
        lambda torch, x, a, b: torch.addcdiv(x, a, b),
        [Input(3, 4), Input(4), Input(3, 1, **DIVISOR)],
        method="addcdiv",
    ),
]

"""Matrix products, einsum and attention."""

from samples import ANY, NUMBERS, Input, Sample


def matmul(a, b, **options):
    return Sample(
        "matmul", lambda torch, a, b: torch.matmul(a, b), [a, b], dtypes=NUMBERS, method="matmul", **options
    )


def einsum(equation, *inputs, dtypes=NUMBERS, **options):
    def reference(torch, *operands):  # PyTorch's own sums widen narrow integers halfway.
        wide = [x if x.is_floating_point() else x.long() for x in operands]
        return torch.einsum(equation, *wide).to(operands[0].dtype)

    return Sample(
        (),
        lambda torch, *operands: torch.einsum(equation, *operands),
        inputs,
        reference=reference,
        dtypes=dtypes,
        **options,
    )


def attention(*inputs, operators=("attention", "attention_backward"), bench=None, **options):
    def call(torch, *operands):
        return torch.nn.functional.scaled_dot_product_attention(*operands, **options)

    return Sample(operators, call, inputs, bench=bench)


def linear(torch, *operands):
    return torch.nn.functional.linear(*operands)


SAMPLES = [
    matmul(Input(3, 4), Input(4, 5), bench=[(1024, 1024), (1024, 1024)]),
    matmul(Input(2, 1, 3, 4), Input(3, 4, 5), bench=[(64, 1, 27, 32), (1, 32, 27)]),
    matmul(Input(2, 3, 4), Input(4)),
    matmul(Input(4), Input(2, 4, 3)),
    matmul(Input(4), Input(4)),
    Sample("matmul", lambda torch, a, b: a @ b.T, [Input(2, 3, 4), Input(5, 4)], dtypes=NUMBERS),
    Sample(
        "linear",
        linear,
        [Input(2, 3, 4), Input(5, 4), Input(5)],
        dtypes=NUMBERS,
        bench=[(8, 256, 256), (1024, 256), (1024,)],
    ),
    Sample("linear", linear, [Input(4), Input(3, 4)], dtypes=NUMBERS),
    einsum("bij,bkj->bki", Input(2, 3, 4), Input(2, 5, 4)),
    einsum("i...i,...j,j", Input(3, 2, 4, 3), Input(4, 5), Input(5), symbolic=False),
    einsum("ii->i", Input(3, 3), dtypes=ANY, symbolic=False, empty=False),
    attention(Input(2, 3, 4, 5), Input(2, 3, 6, 5), Input(2, 3, 6, 3)),
    attention(*[Input(2, 3, 4, 5)] * 3, is_causal=True, bench=[(8, 4, 256, 64)] * 3),
    attention(Input(3, 4, 2, 5), Input(3, 2, 6, 5), Input(3, 2, 6, 5), enable_gqa=True, scale=0.3),
    attention(Input(2, 4, 5), Input(2, 6, 5), Input(2, 6, 3), Input(4, 6, dtype="bool")),
    attention(Input(2, 4, 5), Input(2, 6, 5), Input(2, 6, 3), Input(2, 1, 6), operators="attention"),
]

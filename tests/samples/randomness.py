"""Operators that draw random numbers. tests/ops/test_random.py checks their distributions."""

from samples import Input, Sample

SAMPLES = [
    Sample(
        ("random", "random_key"),
        lambda torch: [torch.rand(2, 3), torch.randn(4), torch.randint(5, (3,))],
        [],
        random=True,
    ),
    Sample("argsort", lambda torch: torch.randperm(5), [], random=True),
    Sample(
        "random",
        lambda torch, p: torch.bernoulli(p),
        [Input(3, 4, low=0, high=1)],
        random=True,
        derivatives=0,
    ),
    Sample(
        "dropout",
        lambda torch, x: torch.nn.functional.dropout(x, 0.3),
        [Input(3, 30)],
        random=True,
        bench=[(512, 1024)],
    ),
    *(
        Sample(
            "multinomial",
            lambda torch, weights, replacement=replacement: torch.multinomial(weights, 3, replacement),
            [Input(2, 5, low=0.1, high=1)],
            random=True,
            derivatives=0,
        )
        for replacement in (False, True)
    ),
]

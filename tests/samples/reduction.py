"""Reductions and scans."""

from samples import ANY, FLOATING, Input, Sample

MAPS = (32, 64, 1024)


def reduction(name, operators, *args, dtypes=ANY, derivatives=2, timed=False):
    return Sample(
        operators,
        lambda torch, x: getattr(torch, name)(x, *args),
        [Input(3, 4, 2)],
        dtypes=dtypes,
        derivatives=derivatives,
        method=name,
        args=args,
        bench=[MAPS] if timed else None,
    )


def as_number(x):
    """PyTorch finds no positions in bool tensors."""
    return x if x.is_floating_point() else x.long()


WITH_ZEROS = Input.of([[1.5, 0, 2, 3], [0, 2, 0, 1], [1, 2, 3, 0]])

SAMPLES = [
    reduction("sum", "sum", timed=True),
    reduction("sum", "sum", (0, 1), timed=True),
    reduction("sum", "sum", -1, True, timed=True),
    reduction("mean", "mean", (0, 2), dtypes=FLOATING, timed=True),
    reduction("prod", "prod"),
    reduction("prod", "prod", 1, True),
    reduction("amax", "amax", (1, 2), timed=True),
    reduction("amin", "amin", 0, True),
    reduction("logsumexp", ("amax", "sum"), (1,)),
    reduction("var", "moments", (0, 2), dtypes=FLOATING, timed=True),
    reduction("std", "moments", 1, False, True, dtypes=FLOATING),
    reduction("norm", "sum_of_squares", dtypes=FLOATING, timed=True),
    *(reduction("norm", (), p, 1, dtypes=FLOATING) for p in (0, 0.5, 1, 3, float("inf"))),
    Sample(
        "argmax",
        lambda torch, x: x.argmax(-1),
        [Input(3, 4, 2)],
        dtypes=ANY,
        derivatives=0,
        method="argmax",
        args=(-1,),
        bench=[MAPS],
        reference=lambda torch, x: as_number(x).argmax(-1),
    ),
    Sample(
        "argmin",
        lambda torch, x: x.argmin(),
        [Input(3, 4)],
        dtypes=ANY,
        derivatives=0,
        reference=lambda torch, x: as_number(x).argmin(),
    ),
    reduction("max", "argmax", 1),
    reduction("min", "argmin", 0, True),
    reduction("cumsum", "cumsum", 1, timed=True),
    reduction("cumprod", "cumprod", 0),
    Sample(
        ("amin", "amax"),
        lambda torch, x: [x.all(1).bool(), x.any().bool()],
        [Input(3, 2)],
        dtypes=ANY,
        derivatives=0,
    ),
    Sample(("prod", "cumprod"), lambda torch, x: [x.prod(1), x.cumprod(1)], [WITH_ZEROS], dtypes=ANY),
    Sample((), lambda torch, x: [x.sum(0), x.amax(-1), x.cumsum(0), *x.max(0)], [Input()], dtypes=ANY),
]

"""Reading and writing by index, and sorting."""

from samples import ANY, NUMBERS, Input, Sample


def index(*shape, size, dtype="int64"):
    return Input(*shape, low=0, high=size, dtype=dtype)


def moves(operators, call, *inputs, dtypes=ANY, **options):
    return Sample(operators, call, inputs, dtypes=dtypes, **options)


def scatter_reduce(reduce):
    return lambda torch, x, i, source: torch.scatter_reduce(x, 1, i, source, reduce)


def sorted_stably(dim, descending):
    return lambda torch, x: tuple(torch.sort(x, dim=dim, descending=descending, stable=True))


SAMPLES = [
    moves("index_select", lambda torch, x, i: torch.index_select(x, 1, i), Input(2, 4, 3), index(5, size=4)),
    moves(
        "index_select",
        lambda torch, x, i: x[i],
        Input(4, 3),
        Input(2, 5, low=-4, high=4, dtype="int32"),
        bench=[(4, 256), (64, 64)],
    ),
    moves(
        "gather",
        lambda torch, x, i: torch.gather(x, 1, i),
        Input(3, 4, 2),
        index(3, 5, 1, size=4),
        bench=[(256, 4, 256), (256, 8, 256)],
    ),
    moves("gather", lambda torch, x, i: torch.gather(x, -1, i), Input(3, 4), index(3, 2, size=4)),
    moves(
        "index_update",
        lambda torch, x, i, y: torch.index_add(x, 1, i, y),
        Input(2, 4, 3),
        index(5, size=4),
        Input(2, 5, 3),
    ),
    moves(
        "scatter",
        lambda torch, x, i, y: torch.scatter(x, 1, i, y),
        Input(2, 4),
        Input.of([[3, 0, 3], [1, 2, 0]], dtype="int64"),
        Input(2, 5),
    ),
    moves(
        "scatter",
        lambda torch, x, i, y: torch.scatter_add(x, 0, i, y),
        Input(3, 4),
        index(5, 2, size=3),
        Input(5, 2),
    ),
    *(
        moves("scatter", scatter_reduce(reduce), Input(2, 3), index(2, 5, size=3), Input(2, 5))
        for reduce in ("prod", "amax", "amin")
    ),
    moves(
        "scatter",
        scatter_reduce("prod"),
        Input.of([[0, 2, 3]]),
        Input.of([[0, 1, 1, 2, 2]], dtype="int64"),
        Input.of([[2, 0, 3, 0, 0]]),
        derivatives=1,
        empty=False,
    ),
    moves(
        "wrap_index",
        lambda torch, x, i, j: x[i, :, j],
        Input(4, 2, 3),
        index(5, 1, size=4),
        Input(2, low=-3, high=3, dtype="int64"),
    ),
    moves(
        "index_update",
        lambda torch, x, i, j, y: torch.index_put(x, (i, j), y, accumulate=True),
        Input(4, 2, 3),
        index(5, size=4),
        index(5, size=2),
        Input(3),
    ),
    moves(
        "index_update",
        lambda torch, x, i, y: torch.index_put(x, (i,), y),
        Input(4, 3),
        Input.of([2, 0, 2], dtype="int64"),
        Input(3, 3),
    ),
    moves(
        "nonzero", lambda torch, x, mask: x[mask], Input(4, 3, 2), Input(4, 3, dtype="bool"), batched=False
    ),
    moves(
        "nonzero",
        lambda torch, x: torch.nonzero(x),
        Input.of([[0, 1, 0], [2, 0, 1]]),
        batched=False,
        derivatives=0,
    ),
    moves("argsort", sorted_stably(-1, False), Input(3, 9), bench=[(64, 1024)]),
    moves("argsort", sorted_stably(0, True), Input(9, 3)),
    moves("argsort", lambda torch, x: torch.topk(x * 1, 2, 1)[0], Input(2, 200, 2), bench=[(8, 50_000, 1)]),
    moves(
        "searchsorted",
        lambda torch, x, edges: [
            torch.bucketize(x, edges),
            torch.bucketize(x, edges, right=True, out_int32=True),
        ],
        Input(3, 5, low=0, high=6),
        Input.of([1, 2, 2, 4]),
        dtypes=NUMBERS,
        derivatives=0,
    ),
    moves(
        "searchsorted",
        lambda torch, rows, x: torch.searchsorted(rows, x),
        Input.of([[1, 2, 4], [0, 3, 3]]),
        Input(2, 5, low=0, high=6),
        dtypes=NUMBERS,
        derivatives=0,
    ),
]

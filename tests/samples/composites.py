"""Functions that the Python package puts together from operators."""

from samples import ANY, Input, Sample


def assigned(key):
    def call(torch, x, value):
        x = x.clone()
        x[key] = value
        return x

    return call


def written_through_view(torch, x, y):
    x = x.clone()
    column = x[:, 1]
    x.T[1:].mul_(y)
    return x * 2, column + 1


SAMPLES = [
    Sample((), lambda torch, x: x[1, None, ..., ::2], [Input(3, 2, 5)], dtypes=ANY),
    Sample((), lambda torch, x: x[:, [2, 0], 1:], [Input(2, 3, 4)], dtypes=ANY),
    Sample((), lambda torch, x: x[[1, 0], :, [[3], [1]]], [Input(2, 3, 4)], dtypes=ANY),
    Sample(
        (), assigned((slice(None), slice(1, None, 2))), [Input(3, 5), Input(2)], dtypes=ANY, batched=False
    ),
    Sample((), assigned(([2, 0], 1)), [Input(3, 5), Input(2)], dtypes=ANY, batched=False),
    Sample((), written_through_view, [Input(3, 4), Input(3)], dtypes=ANY, traced=False, batched=False),
    Sample((), lambda torch, x: torch.diagonal(x, 1, 2, 0), [Input(4, 2, 3)], dtypes=ANY, symbolic=False),
    Sample((), lambda torch, x: torch.diag(x, -2), [Input(3)], dtypes=ANY, symbolic=False),
    Sample((), lambda torch, x: torch.repeat_interleave(x, 2, 1), [Input(2, 3)], dtypes=ANY),
    Sample((), lambda torch, x: torch.tile(x, (2,)), [Input(2, 3)], dtypes=ANY),
    Sample((), lambda torch, x: torch.unflatten(x, 1, (3, -1)), [Input(2, 6)], dtypes=ANY, empty=False),
    Sample((), lambda torch, x, y: torch.meshgrid(x, y, indexing="xy"), [Input(2), Input(3)], dtypes=ANY),
    Sample((), lambda torch, x, y: torch.outer(x, y), [Input(2), Input(3)], dtypes=ANY),
    Sample(
        (),
        lambda torch, x, i: torch.take_along_dim(x, i, 1),
        [Input(3, 4), Input(1, 2, low=0, high=4, dtype="int64")],
        dtypes=ANY,
    ),
]

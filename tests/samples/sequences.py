import torch as pytorch

import ebb
from samples import Input, Sample


def both_directions(kind):
    layers = {library: getattr(library.nn, kind)(3, 2, bidirectional=True) for library in (ebb, pytorch)}

    def call(torch, x, h, *weights):
        layer = layers[torch]
        names = [name for name, _ in layer.named_parameters()]
        state = (h, h * h) if kind == "LSTM" else h
        y, last = torch.func.functional_call(layer, dict(zip(names, weights * 2, strict=True)), (x, state))
        return (y, *last) if kind == "LSTM" else (y, last)

    return call


def recurrent(kind, gates):
    weights = [
        Input(*shape, low=-1, high=1)
        for shape in [(2 * gates, 3), (2 * gates, 2), (2 * gates,), (2 * gates,)]
    ]
    return Sample(
        "recurrent",
        both_directions(kind),
        [Input(5, 4, 3), Input(2, 4, 2), *weights],
        empty=False,
    )


def ctc(torch, x, targets):
    return torch.nn.functional.ctc_loss(x.log_softmax(2), targets, [6, 5], [3, 2], reduction="none")


SAMPLES = [
    recurrent("RNN", 1),
    recurrent("GRU", 3),
    recurrent("LSTM", 4),
    Sample(
        "ctc", ctc, [Input(6, 2, 4), Input.of([[1, 1, 3], [2, 3, 1]], "int64")], derivatives=1, empty=False
    ),
]

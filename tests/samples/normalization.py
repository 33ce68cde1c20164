"""Softmax and the normalisations."""

from samples import Input, Sample

TOKENS = (1024, 384)
MAPS = (16, 32, 28, 28)


def layer_norm(torch, x, weight=None, bias=None):
    return torch.nn.functional.layer_norm(x, x.shape[1:], weight, bias)


def rms_norm(torch, x, weight):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, 1e-5)


def batch_norm(torch, x, weight, bias, mean, variance):
    return torch.nn.functional.batch_norm(x, mean, variance, weight, bias)


def batch_norm_in_training(torch, x, weight=None, bias=None):
    return torch.nn.functional.batch_norm(x, None, None, weight, bias, training=True)


def group_norm(torch, x, weight=None, bias=None):
    return torch.nn.functional.group_norm(x, 2, weight, bias)


SAMPLES = [
    Sample(
        "softmax",
        lambda torch, x: torch.softmax(x, -1),
        [Input(3, 5)],
        method="softmax",
        args=(-1,),
        bench=[TOKENS],
    ),
    Sample("softmax", lambda torch, x: torch.softmax(x, 0), [Input(3, 2, 4)]),
    Sample("log_softmax", lambda torch, x: torch.log_softmax(x, 1), [Input(3, 5, 2)], bench=[(*TOKENS, 1)]),
    Sample("log_softmax", lambda torch, x: torch.log_softmax(x, 0), [Input()]),
    Sample("layer_norm", layer_norm, [Input(3, 6), Input(6), Input(6)], bench=[TOKENS, (384,), (384,)]),
    Sample("layer_norm", layer_norm, [Input(3, 2, 4)]),
    Sample("rms_norm", rms_norm, [Input(3, 2, 5), Input(5)], bench=[TOKENS, (384,)]),
    Sample("batch_norm", batch_norm, [Input(2, 3, 4), Input(3), Input(3), Input(3), Input(3, low=0.5)]),
    Sample(
        ("batch_norm", "moments"),
        batch_norm_in_training,
        [Input(4, 3, 2, 2), Input(3), Input(3)],
        bench=[MAPS, (32,), (32,)],
    ),
    Sample("batch_norm", batch_norm_in_training, [Input(6, 3)]),
    Sample("normalize", group_norm, [Input(3, 4, 5), Input(4), Input(4)], bench=[MAPS, (32,), (32,)]),
    Sample("normalize", group_norm, [Input(3, 2, 2, 3)]),
]

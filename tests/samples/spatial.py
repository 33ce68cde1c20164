"""Convolution, pooling and resizing."""

from samples import ANY, FLOATING, Input, Sample

COMPARABLE = (*FLOATING, "int8", "int16", "int32", "uint8", "uint16", "uint32")


def functional(operators, name, inputs, dtypes=FLOATING, **settings):
    def call(torch, *xs):
        return getattr(torch.nn.functional, name)(*xs, **settings)

    def through_float64(torch, x):
        """PyTorch lacks some of these for integers, which they only select."""
        if x.is_floating_point():
            return call(torch, x)
        y = call(torch, x.double())
        return (y[0].to(x.dtype), y[1]) if isinstance(y, tuple) else y.to(x.dtype)

    return Sample(
        operators, call, inputs, dtypes=dtypes, reference=call if dtypes is FLOATING else through_float64
    )


SAMPLES = [
    functional("convolution", "conv1d", [Input(2, 2, 6), Input(3, 2, 2)], dilation=2, padding="valid"),
    functional(
        "convolution",
        "conv2d",
        [Input(2, 4, 4, 5), Input(2, 2, 3, 2), Input(2)],
        stride=2,
        padding=1,
        groups=2,
    ),
    functional(
        "convolution", "conv2d", [Input(1, 3, 4, 3), Input(3, 1, 3, 3), Input(3)], padding=1, groups=3
    ),
    functional("convolution", "conv3d", [Input(1, 2, 3, 2, 3), Input(2, 2, 2, 1, 2)]),
    functional(
        "convolution",
        "conv_transpose2d",
        [Input(2, 2, 2, 3), Input(2, 2, 3, 2), Input(4)],
        stride=2,
        output_padding=1,
        groups=2,
    ),
    functional("max_pool", "max_pool2d", [Input(2, 2, 4, 5)], COMPARABLE, kernel_size=3, stride=2, padding=1),
    functional("max_pool", "adaptive_max_pool1d", [Input(2, 2, 5)], COMPARABLE, output_size=3),
    functional(
        "max_pool_with_indices",
        "max_pool1d",
        [Input(2, 2, 5)],
        COMPARABLE,
        kernel_size=2,
        return_indices=True,
    ),
    functional(
        "average_pool", "avg_pool2d", [Input(2, 2, 4, 5)], kernel_size=3, stride=2, padding=1, ceil_mode=True
    ),
    functional("average_pool", "adaptive_avg_pool2d", [Input(2, 2, 4, 5)], output_size=(3, 2)),
    functional("resample", "interpolate", [Input(2, 2, 3, 2)], ANY, scale_factor=2),
    functional("resample", "interpolate", [Input(2, 2, 3, 4)], size=(5, 3), mode="bilinear"),
    functional(
        "resample", "interpolate", [Input(1, 2, 3, 4)], size=(2, 6), mode="bicubic", align_corners=True
    ),
]

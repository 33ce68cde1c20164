"""Tables, bags and segments."""

from samples import ANY, FLOATING, Input, Sample

IDS = Input.of([3, 0, 3, 1, 4, 2, 3], dtype="int64")
OFFSETS = Input.of([0, 2, 2, 6], dtype="int64")
LENGTHS = Input.of([2, 0, 4, 1], dtype="int32")


def bags(operators, inputs, **options):
    def call(torch, weight, ids, offsets=None, weights=None):
        return torch.nn.functional.embedding_bag(ids, weight, offsets, per_sample_weights=weights, **options)

    return Sample(
        operators,
        call,
        [Input(5, 7), *inputs],
        symbolic="padding_idx" not in options,
        empty=False,
    )


def segments_by_loop(torch, x, lengths, mean):
    sums = [(run.sum(0) / (max(len(run), 1) if mean else 1)).to(x.dtype) for run in x.split(lengths.tolist())]
    return torch.stack(sums)


def rounded_to_bytes(torch, x):
    x = x.float()
    least = x.amin(1, keepdim=True)
    scale = (x.amax(1, keepdim=True) - least) / 255
    return ((x - least) / scale).round() * scale + least


SAMPLES = [
    Sample(
        "embedding",
        lambda torch, weight, ids: torch.nn.functional.embedding(ids, weight),
        [Input(5, 3), Input(2, 4, low=0, high=5, dtype="int64")],
        empty=False,
    ),
    bags(("embedding_bag", "segment_bounds"), [IDS, OFFSETS], mode="sum"),
    bags("embedding_bag", [IDS, OFFSETS], mode="mean"),
    bags("embedding_bag", [IDS, OFFSETS, Input(7)], mode="sum"),
    bags("embedding_bag", [Input(2, 3, low=0, high=5, dtype="int32")], mode="mean"),
    bags("embedding_bag", [IDS, OFFSETS], mode="mean", padding_idx=3),
    bags("segment_ids", [IDS, OFFSETS], mode="max"),
    Sample(
        "segment_ids",
        lambda torch, x, lengths: torch.segment_sum(x, lengths),
        [Input(7, 2, low=0), LENGTHS],
        reference=lambda torch, x, lengths: segments_by_loop(torch, x, lengths, False),
        dtypes=ANY,
        empty=False,
    ),
    Sample(
        "segment_ids",
        lambda torch, x, lengths: torch.segment_mean(x, lengths),
        [Input(7, 2, 3), LENGTHS],
        reference=lambda torch, x, lengths: segments_by_loop(torch, x, lengths, True),
        empty=False,
    ),
    Sample(
        ("quantize_rows", "dequantize_rows"),
        lambda torch, x: torch.dequantize_rows(torch.quantize_rows(x)),
        [Input(3, 21)],
        reference=rounded_to_bytes,
        dtypes=FLOATING,
        derivatives=0,
    ),
]

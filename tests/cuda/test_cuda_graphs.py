"""The lowering, on seeded random graphs and on every way to mask attention."""

import pytest
from against_cpu import close

import ebb
from random_encoders import BLIND_ENDINGS, MASKINGS, SEEING_ENDINGS, Encoder
from random_graphs import RandomGraph


def check_model(model, feeds):
    """The third run replays a graph."""

    def outputs(loaded):
        return [ebb.as_tensor(y) for y in loaded.run(feeds).values()]

    on_device = ebb.load(model, device="cuda")
    first, _, replayed = (outputs(on_device) for _ in range(3))
    close(first, outputs(ebb.load(model, optimize=False)), tolerance=1e-4)
    close(replayed, first, tolerance=0)


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs(seed):
    graph = RandomGraph(seed)
    check_model(graph.model.SerializeToString(), graph.feeds)


@pytest.mark.parametrize("masking", MASKINGS)
def test_masked_encoders(masking):
    for seed, ending in enumerate((BLIND_ENDINGS + SEEING_ENDINGS)[MASKINGS.index(masking) % 3 :: 3]):
        encoder = Encoder(seed, masking, ending)
        check_model(encoder.model(), encoder.feeds(encoder.random_mask(3, 11)))

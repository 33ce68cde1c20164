import numpy as np
import pytest
from onnx import helper

import ebb
from small_models import small_model


def decoder(in_place):
    """Each new position attends to all so far. Unless `in_place`, only its name marks the cache."""
    node = helper.make_node
    past = [] if in_place else [node("Neg", ["past.0"], ["flipped"]), node("Neg", ["flipped"], ["again"])]
    nodes = [
        *past,
        node("Tanh", ["x"], ["key"]),
        node("Concat", ["past.0" if in_place else "again", "key"], ["present.0"], axis=2),
        node("Transpose", ["present.0"], ["keys"], perm=[0, 1, 3, 2]),
        node("MatMul", ["x", "keys"], ["scores"]),
        node("Softmax", ["scores"], ["weights"]),
        node("MatMul", ["weights", "present.0"], ["y"]),
    ]
    inputs = {"x": ("f4", ["batch", 3, "new", 16]), "past.0": ("f4", ["batch", 3, "past", 16])}
    return small_model(nodes, inputs, ["present.0", "y"]).SerializeToString()


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("in_place", [True, False])
def test_a_state_gives_what_passing_the_cache_by_hand_gives(in_place, optimize):
    model, random = ebb.load(decoder(in_place), optimize=optimize), np.random.default_rng(0)
    state, other = model.new_state(12), model.new_state(99)
    for batch in (2, 1):
        past = np.zeros((batch, 3, 0, 16), "f4")
        for count in (5, 1, 1, 0, 3, 2):
            x = random.standard_normal((batch, 3, count, 16), "f4")
            past, expected = model.run({"x": x, "past.0": past}).values()
            other.run({"x": np.ones((1, 3, 1, 16), "f4")})
            found = state.run({"x": x})
            assert list(found) == ["y"]
            np.testing.assert_allclose(found["y"], expected, rtol=1e-5, atol=1e-6)
        with pytest.raises(ebb.Error, match="would hold 14 positions, but its capacity is 12"):
            state.run({"x": x})
        assert len(state) == 12
        state.truncate(10)
        np.testing.assert_array_equal(state.run({"x": x})["y"], found["y"])
        state.truncate()


def test_a_model_without_a_cache_says_so():
    model = small_model([helper.make_node("Neg", ["x"], ["y"])], {"x": ("f4", [1, 2, "n"])})
    with pytest.raises(ebb.Error, match="no cache"):
        ebb.load(model.SerializeToString()).new_state(4)

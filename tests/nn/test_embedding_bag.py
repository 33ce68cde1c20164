"""Bags on every kind of table, sparse gradients, and the optimisers that take them."""

import copy
import pickle

import numpy as np
import onnxruntime
import pytest
import torch

import ebb
from ebb.nn import functional as F

pytestmark = pytest.mark.kernels
STORAGES = ["float32", "float16", "bfloat16", "uint8"]


def numbers(table):
    table = table.detach()
    return (ebb.dequantize_rows(table) if table.dtype == ebb.uint8 else table.float()).numpy().copy()


def random_bags(rng, rows, count=40):
    lengths = rng.integers(0, 9, count)
    return rng.integers(rows, size=lengths.sum()), np.cumsum(lengths) - lengths, lengths


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("mode", ["sum", "mean", "max", "weighted"])
def test_bags_agree_with_pytorch_at_every_width(storage, mode):
    rng = np.random.default_rng(0)
    for width in (1, 3, 4, 15, 16, 45, 64, 255):
        options = {"mode": "sum" if mode == "weighted" else mode, "padding_idx": 2 if width % 2 else None}
        rows = 2000 if width == 255 else 9
        bag = ebb.nn.EmbeddingBag(rows, width, storage=storage, **options)
        ids, offsets, lengths = random_bags(rng, rows)
        weights = [rng.standard_normal(len(ids), "float32")] if mode == "weighted" else []
        expected = torch.nn.functional.embedding_bag(
            *map(torch.tensor, (ids, numbers(bag.weight), offsets)),
            per_sample_weights=next(map(torch.tensor, weights), None),
            **options,
        )
        ids, weights = ebb.tensor(ids), next(map(ebb.tensor, weights), None)
        by_offsets = bag(ids, ebb.tensor(offsets), weights).detach().numpy()
        np.testing.assert_allclose(by_offsets, expected.numpy(), atol=2e-5, strict=True)
        by_lengths = bag(ids.int(), None, weights, lengths=ebb.tensor(lengths).int())
        bag.include_last_offset = True
        with_end = bag(ids, ebb.tensor(np.append(offsets, len(ids))), weights)
        assert by_lengths.tolist() == with_end.tolist() == by_offsets.tolist()


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("width", [1, 5])
def test_gradients_agree_with_pytorch_even_on_ties(storage, sparse, mode, width):
    rng = np.random.default_rng(3)
    table = ebb.tensor(rng.integers(3, size=(9, width))).float()
    bag = ebb.nn.EmbeddingBag.from_pretrained(
        table, False, mode=mode, sparse=sparse, storage=storage, padding_idx=2
    )
    theirs = torch.nn.EmbeddingBag.from_pretrained(
        torch.tensor(numbers(bag.weight)), False, mode=mode, padding_idx=2
    )
    for _ in range(2):
        ids, offsets, _ = random_bags(rng, 9, 6)
        found, expected = (
            bag(ebb.tensor(ids), ebb.tensor(offsets)),
            theirs(torch.tensor(ids), torch.tensor(offsets)),
        )
        np.testing.assert_allclose(numbers(found), expected.detach(), atol=1e-5)
        found.sum().backward()
        expected.sum().backward()
    rounding = {"float16": 2**-9, "bfloat16": 2**-6}.get(storage, 1e-6)
    np.testing.assert_allclose(numbers(bag.weight.grad.to_dense()), theirs.weight.grad, rtol=rounding)


def test_the_greatest_of_a_bag_may_be_infinite_or_nan():
    table = ebb.tensor([[-np.inf, 1, np.inf], [-np.inf, np.nan, np.inf]], requires_grad=True)
    for weight in (table.detach(), table):
        found = F.embedding_bag(ebb.tensor([0, 1]), weight, ebb.tensor([0, 0]), mode="max")
        np.testing.assert_array_equal(numbers(found), [[0, 0, 0], [-np.inf, np.nan, np.inf]])
    found.sum().backward()
    assert table.grad.tolist() == [[1, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize("storage", ["", *STORAGES])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("freeze", [False, True])
def test_a_pretrained_table_goes_into_its_storage(storage, packed, freeze):
    table = ebb.tensor([[0.0, 255, 7], [3, 258, 100]]) / 2
    bag = ebb.nn.EmbeddingBag.from_pretrained(
        ebb.quantize_rows(table) if packed else table, freeze, storage=storage
    )
    assert bag.weight.dtype == getattr(ebb, storage or ("uint8" if packed else "float32"))
    assert (bag.num_embeddings, bag.embedding_dim, bag.weight.requires_grad) == (2, 3, not freeze)
    assert bag(ebb.tensor([[0], [1]])).tolist() == table.tolist()


@pytest.mark.parametrize("sparse", [False, True])
def test_the_gradient_of_an_8_bit_table_can_be_set_and_cleared(sparse):
    bag = ebb.nn.EmbeddingBag(2, 3, sparse=sparse, storage="uint8")
    bag(ebb.tensor([[1]])).sum().backward()
    bag.weight.grad = bag.weight.grad * 2
    assert bag.weight.grad.to_dense().tolist() == [[0, 0, 0], [2, 2, 2]]
    bag.zero_grad(set_to_none=False)
    assert bag.weight.grad is None if sparse else not bag.weight.grad.any()
    with pytest.raises(ebb.Error, match="cannot have"):
        bag.weight.grad = ebb.zeros_like(bag.weight)


def test_8_bit_rows_have_pytorchs_layout():
    table = np.random.default_rng(1).standard_normal((50, 24), "float32")
    table[3] = 0.25
    theirs = torch.ops.quantized.embedding_bag_byte_prepack(torch.tensor(table)).numpy()
    step = np.ptp(table, axis=1, keepdims=True) / 255
    for packed in (ebb.tensor(theirs), ebb.quantize_rows(ebb.tensor(table))):
        assert packed.shape == (50, 32)
        assert np.all(np.abs(numbers(packed) - table) <= step * 0.501)


def train(lib, make_optimizer, sparse=True, layer="EmbeddingBag", **options):
    """Each step adds up three lookups, over two calls of backward."""
    rng = np.random.default_rng(2)
    table = getattr(lib.nn, layer)(5000, 19, sparse=sparse, **options)
    table.load_state_dict({"weight": lib.tensor(rng.standard_normal((5000, 19), "float32"))})
    optimizer = make_optimizer(lib.optim, table.parameters())

    def loss():
        ids, offsets, _ = random_bags(rng, 70, 200)
        inputs = [ids**2, offsets] if layer == "EmbeddingBag" else [ids**2]
        inputs += [rng.random(len(ids), "float32")] * (options.get("mode") == "sum")
        return table(*map(lib.tensor, inputs)).sin().sum()

    for step in range(4):
        optimizer.zero_grad(set_to_none=step % 2 == 0)
        (loss() + loss()).backward()
        loss().backward()
        assert table.weight.grad.is_sparse == sparse
        optimizer.step()
    return table.weight.detach().numpy()


@pytest.mark.parametrize(
    "options", [{"mode": "sum"}, {"padding_idx": 4}, {"layer": "Embedding", "padding_idx": 4}], ids=str
)
@pytest.mark.parametrize(
    "make",
    [
        lambda optim, p: optim.Adagrad(p, 0.1, lr_decay=0.1, initial_accumulator_value=0.5),
        lambda optim, p: optim.SGD(p, 0.002, maximize=True),
        lambda optim, p: optim.SGD(p, 0.002, momentum=0.9),
    ],
)
def test_sparse_training_agrees_with_pytorch(make, options):
    np.testing.assert_allclose(train(ebb, make, **options), train(torch, make, False, **options), atol=2e-5)


@pytest.mark.parametrize("sparse", [True, False])
def test_row_wise_adagrad(sparse):
    bag = ebb.nn.EmbeddingBag(6, 21, mode="sum", sparse=sparse)
    optimizer = ebb.optim.Adagrad(bag.parameters(), 0.5, rowwise=True)
    weights, squares = numbers(bag.weight).astype("float64"), np.zeros((6, 1))
    for _ in range(3):
        optimizer.zero_grad()
        bag(ebb.tensor([[1, 4, 1], [0, 1, 4]])).square().sum().backward()
        gradient = numbers(bag.weight.grad.to_dense())
        optimizer.step()
        squares += (gradient**2).mean(1, keepdims=True)
        weights -= 0.5 * gradient / (np.sqrt(squares) + 1e-10)
    np.testing.assert_allclose(numbers(bag.weight), weights, atol=1e-5)
    np.testing.assert_allclose(numbers(optimizer.state[bag.weight]["row_sum"]), squares[:, 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("storage", "spacing"), [("float16", 2**-10), ("bfloat16", 2**-7), ("uint8", 1 / 255)]
)
def test_steps_below_the_spacing_are_kept_on_average(storage, spacing):
    ebb.manual_seed(0)
    bag = ebb.nn.EmbeddingBag(400, 50, mode="sum", sparse=True, storage=storage)
    start = ebb.tensor([1.0, 2.0] + [1.4] * 48).expand(400, 50)
    bag.load_state_dict({"weight": ebb.quantize_rows(start) if storage == "uint8" else start})
    before = numbers(bag.weight)
    bag(ebb.arange(1, 400)[:, None])[:, 2:].sum().backward()
    ebb.optim.SGD(bag.parameters(), spacing / 10).step()
    moved = (before - numbers(bag.weight)) / spacing
    assert not moved[0].any()
    assert np.abs(moved[:, :2]).max() < 0.01
    assert set(moved[1:, 2:].round(2).ravel()) == {0, 1}
    assert moved[1:, 2:].mean() == pytest.approx(0.1, abs=5 * 0.3 / np.sqrt(399 * 48))


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(("rowwise", "sparse"), [(False, True), (True, True), (True, False)])
def test_training_fits_resumes_and_ignores_threads(storage, rowwise, sparse):
    def fit(threads, pause):
        ebb.set_num_threads(threads)
        ebb.manual_seed(3)
        bag, target = ebb.nn.EmbeddingBag(300, 16, sparse=sparse, storage=storage), ebb.randn(300, 16)
        optimizer = ebb.optim.Adagrad(bag.parameters(), 0.7, rowwise=rowwise)
        for step in range(60):
            if step == pause:
                bag, saved = pickle.loads(pickle.dumps(copy.deepcopy(bag))), optimizer.state_dict()
                optimizer = ebb.optim.Adagrad(bag.parameters())
                optimizer.load_state_dict(saved)
            ids = ebb.randint(300, (900, 2))
            loss = F.mse_loss(bag(ids), target[ids].mean(1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        assert loss.item() < 0.01
        return numbers(bag.weight)

    before = ebb.get_num_threads()
    try:
        np.testing.assert_array_equal(fit(1, None), fit(3, 20))
    finally:
        ebb.set_num_threads(before)


def test_a_sparse_gradient_scales_and_otherwise_acts_as_a_dense_one():
    table = ebb.nn.Embedding(4, 2, sparse=True)
    ids = np.array([3, 1, 3])
    table(ebb.from_numpy(ids)).sum().backward()
    ids[:] = 99
    gradient = table.weight.grad
    assert (2 * gradient.detach().clone() / 4 + gradient).is_sparse
    assert gradient.mul_(2).is_sparse
    assert (gradient + 1).tolist() == [[1, 1], [3, 3], [1, 1], [5, 5]]
    ebb.nn.utils.clip_grad_norm_(table.parameters(), 1)
    assert table.weight.grad.is_sparse
    assert table.weight.grad.norm().item() == pytest.approx(1)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize(("shape", "offsets"), [((0,), []), ((0,), [0, 0]), ((0, 3), None), ((2, 0), None)])
def test_empty_batches_and_bags(storage, mode, shape, offsets):
    bag = ebb.nn.EmbeddingBag(5, 3, mode=mode, sparse=True, storage=storage)
    before = numbers(bag.weight)
    pooled = bag(ebb.zeros(shape, dtype=ebb.int64), None if offsets is None else ebb.tensor(offsets).long())
    assert pooled.tolist() == [[0, 0, 0]] * (shape[0] if offsets is None else len(offsets))
    pooled.sum().backward()
    ebb.optim.Adagrad(bag.parameters()).step()
    np.testing.assert_array_equal(numbers(bag.weight), before)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_empty_lookups_and_segments(sparse, lengths):
    table = ebb.nn.Embedding(5, 3, sparse=sparse)
    means = ebb.segment_mean(table(ebb.arange(0)), ebb.tensor(lengths).long())
    assert means.tolist() == [[0, 0, 0]] * len(lengths)
    means.sum().backward()
    assert table.weight.grad.to_dense().tolist() == [[0, 0, 0]] * 5


@pytest.mark.parametrize(
    ("ids", "bags", "message"),
    [
        ([0, 5, 9], {"offsets": [0]}, r"id 5 at position \[1\] is out of range for {}, which has 5 rows"),
        ([[0, 1], [-1, 0]], {}, r"id -1 at position \[1,0\] is out of range for {}"),
        ([0, 1, 2], {"lengths": [1, 1]}, "{}: the 2 lengths add up to 2, but there are 3"),
        ([0, 1, 2], {"lengths": [1, 2**63 - 1]}, "{}: the length at position 1 is 922.*only 2 of the 3"),
        ([0, 1, 2], {"lengths": [-1, 4]}, "{}: the length at position 0 is -1"),
        ([0, 1, 2], {"offsets": [1]}, "{}: the offset at position 0 is 1; expected 0$"),
        ([0, 1, 2], {"offsets": [0, 2, 1]}, "{}: the offset at position 2 is 1; expected 2 to 3"),
        ([0, 1, 2], {"offsets": [0, 4]}, "{}: the offset at position 1 is 4"),
        ([0, 1, 2], {}, "come with neither"),
        ([0, 1, 2], {"offsets": [0], "lengths": [3]}, "come with both"),
        ([0, 1], {"offsets": [0], "per_sample_weights": [1.0]}, r"the weights \[1\] must have the shape"),
    ],
)
def test_bad_input_names_the_table_and_changes_nothing(ids, bags, message):
    bag = ebb.nn.EmbeddingBag(5, 3, mode="sum", sparse=True, name="items")
    optimizer, before = ebb.optim.Adagrad(bag.parameters()), numbers(bag.weight)
    with pytest.raises(ebb.Error, match=message.format('table "items"')):
        bag(ebb.tensor(ids), **{name: ebb.tensor(x) for name, x in bags.items()}).sum().backward()
    optimizer.step()
    assert not optimizer.state
    np.testing.assert_array_equal(numbers(bag.weight), before)


def test_ids_that_change_before_backward_are_checked_again():
    ids = np.array([[0, 1]])
    loss = ebb.nn.EmbeddingBag(5, 3, sparse=True)(ebb.from_numpy(ids)).sum()
    ids[0, 1] = 5
    with pytest.raises(ebb.Error, match=r"id 5 at position \[0,1\]"):
        loss.backward()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: ebb.optim.Adagrad(p, weight_decay=0.1), "no weight_decay"),
        (ebb.optim.Adam, "dense gradient"),
    ],
)
def test_rules_that_need_every_row_refuse(make, message):
    bag = ebb.nn.EmbeddingBag(5, 3, sparse=True)
    bag(ebb.tensor([[1]])).sum().backward()
    with pytest.raises(ebb.Error, match=message):
        make(bag.parameters()).step()


@pytest.mark.parametrize("storage", ["float32", "float16", "uint8"])
@pytest.mark.parametrize(
    "options", [{"mode": "sum"}, {"mode": "mean", "padding_idx": 1}, {"mode": "max"}], ids=str
)
def test_bags_compile_and_export(storage, options, tmp_path):
    bag = ebb.nn.EmbeddingBag(300, 6, storage=storage, **options)

    def pool(ids, offsets, lengths, matrix):
        return ebb.cat([bag(ids, offsets), bag(ids, lengths=lengths), bag(matrix)], 1)

    def inputs(count):
        rng = np.random.default_rng(count)
        arrays = [*random_bags(rng, 7, count), rng.integers(7, size=(count, 3))]
        return dict(zip(names, arrays, strict=True))

    names = ["ids", "offsets", "lengths", "matrix"]
    axes = {name: {0: "count" if name == "ids" else "batch"} for name in names}
    examples, feeds = tuple(map(ebb.tensor, inputs(2).values())), inputs(30)
    ebb.export(pool, examples, tmp_path / "bags.onnx", input_names=names, dynamic_axes=axes)
    expected = pool(*map(ebb.tensor, feeds.values())).detach().numpy()
    for found in (
        onnxruntime.InferenceSession(tmp_path / "bags.onnx").run(None, feeds)[0],
        ebb.load(tmp_path / "bags.onnx").run(feeds)["output"],
        ebb.compile(pool, examples, input_names=names, dynamic_axes=axes).run(feeds)["output"],
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("form", "good", "bad", "position"),
    [
        ("lengths", [2, 0, 1], [1, 0, 1], 2),
        ("lengths", [2, 0, 1], [2, 2, 1], 1),
        ("lengths", [2, 0, 1], [2, -1, 2], 1),
        ("lengths", [2, 0, 1], [1, 2**63 - 1, 2], 1),
        ("offsets", [0, 2, 2], [1, 2, 2], 0),
        ("offsets", [0, 2, 3], [0, 2, 1], 2),
        ("offsets", [0, 0, 0], [0, 4, 4], 1),
        ("offsets and end", [0, 2, 3], [0, 1, 2], 2),
    ],
)
def test_an_exported_bag_refuses_bad_bounds(form, good, bad, position, tmp_path):
    bag = ebb.nn.EmbeddingBag(5, 3, include_last_offset=form == "offsets and end", name="items")
    keyword, path = form.split()[0], tmp_path / "bag.onnx"

    def pool(ids, bounds):
        return bag(ids, **{keyword: bounds})

    examples, axes = (ebb.arange(3), ebb.tensor(good)), {"ids": {0: "count"}, "bounds": {0: "batch"}}
    ebb.export(pool, examples, path, input_names=[*axes], dynamic_axes=axes)
    model, feeds = ebb.load(path), {"ids": np.arange(3), "bounds": np.array(bad)}
    with pytest.raises(ebb.Error, match=rf"items.*checking the {keyword}.*position \[{position}\]"):
        model.run(feeds)
    with pytest.raises(Exception, match=f"items.*checking the {keyword}"):
        onnxruntime.InferenceSession(path).run(None, feeds)
    found = model.run(feeds | {"bounds": np.array(good)})["output"]
    np.testing.assert_allclose(found, numbers(pool(*examples)), atol=1e-6)
    nothing = {"ids": np.arange(0), "bounds": np.arange(int(form == "offsets and end"))}
    assert model.run(nothing)["output"].shape == (0, 3)
    with pytest.raises(ebb.Error):
        model.run(nothing | {"ids": np.arange(3)})


@pytest.mark.parametrize("storage", ["float32", "uint8"])
@pytest.mark.parametrize("rows", [5, 2000])
def test_an_exported_table_keeps_its_name(storage, rows, tmp_path):
    bag = ebb.nn.EmbeddingBag(rows, 3, storage=storage, name="items")
    ebb.export(lambda ids: bag(ids), (ebb.tensor([[0, 1]]),), tmp_path / "bag.onnx", input_names=["ids"])
    with pytest.raises(ebb.Error, match=r'position \[0,1\] is out of range for [a-z ]*"items'):
        ebb.load(tmp_path / "bag.onnx").run({"ids": np.array([[0, rows]])})

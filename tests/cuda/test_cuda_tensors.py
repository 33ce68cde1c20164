"""Tensors on the device: getting there and back, what asks about them, and what goes wrong."""

import copy
import ctypes
import io
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ebb
from ebb import nn

DTYPES = [ebb.bool, ebb.uint8, ebb.int64, ebb.float16, ebb.float32, ebb.float64]


def same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tolist() == expected.tolist()


def test_a_tensor_says_where_it_is():
    x = ebb.tensor([1.0, 2.0], device="cuda")
    assert (x.device, x.is_cuda, x.is_cpu, x.get_device()) == (ebb.device("cuda:0"), True, False, 0)
    assert repr(x) == "tensor([1., 2.], device='cuda:0')"
    assert x.to("cuda") is x and x.cuda() is x and x.to(0) is x and x.to(ebb.device("cuda")) is x
    assert x.cpu().device == x.to("cpu").device == x.to(ebb.ones(1)).device == ebb.device("cpu")
    assert ebb.ones(1).to(x).is_cuda and ebb.ones(1).type_as(x).is_cuda and x.type() == "ebb.cuda.FloatTensor"
    assert x.numpy(force=True).tolist() == [1, 2]
    with pytest.raises(TypeError, match="copy it with .cpu"):
        x.numpy()
    with pytest.raises(ebb.Error, match="one GPU"):
        x.to("cuda:1")


@pytest.mark.parametrize(
    "make",
    [
        lambda **where: ebb.zeros(2, 3, **where),
        lambda **where: ebb.full((3,), 7, **where),
        lambda **where: ebb.arange(2, 9, 3, **where),
        lambda **where: ebb.linspace(0, 1, 5, **where),
        lambda **where: ebb.eye(3, **where),
        lambda **where: ebb.as_tensor([[1, 2]], **where),
        lambda **where: ebb.rand(7, **where),
        lambda **where: ebb.randint(9, (7,), **where),
        lambda **where: ebb.ones_like(ebb.zeros(2), **where),
        lambda **where: ebb.ones_like(ebb.zeros(2, **where)),
        lambda **where: ebb.zeros(2, **where).new_ones(3),
        lambda **where: ebb.zeros(2, **where).new_tensor([3, 4]),
        lambda **where: ebb.ones(3, 3, **where).tril(),
        lambda **where: nn.Linear(2, 3, **where).weight,
    ],
)
def test_new_tensors_are_made_where_they_are_asked_for(make):
    found = make(device="cuda")
    ebb.manual_seed(0)
    expected = make(device="cpu")
    assert found.is_cuda and expected.is_cpu and ebb.zeros(1).is_cpu
    same(found, expected)


def test_a_default_device_lasts_for_its_block():
    here = ebb.ones(2, 2)
    with ebb.device("cuda"):
        assert ebb.get_default_device() == ebb.device("cuda:0")
        assert ebb.tensor([1]).is_cuda and nn.Linear(2, 2).weight.is_cuda
        assert ebb.ones(1, device="cpu").is_cpu and ebb.zeros_like(here).is_cpu and here.tril().is_cpu
    assert ebb.tensor([1]).is_cpu


@st.composite
def views(draw, shape):
    """A function that gives a view of this shape, and the shape of the tensor that it takes."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.integers(1, 2)) for _ in shape]
    whole = [shape[axis] * steps[axis] for axis in order]
    return lambda x: x.permute(np.argsort(order).tolist())[tuple(slice(None, None, n) for n in steps)], whole


@settings(max_examples=60)
@given(st.data(), st.lists(st.integers(0, 4), max_size=3), st.sampled_from(DTYPES), st.sampled_from(DTYPES))
def test_copies_take_any_strides_and_dtypes_in_both_directions(data, shape, source_dtype, dtype):
    (read, source_shape), (write, target_shape) = data.draw(views(shape)), data.draw(views(shape))
    source = ebb.randint(3, source_shape).to(source_dtype)
    expected = ebb.zeros(target_shape, dtype=dtype)
    write(expected).copy_(read(source))
    for start, end in (("cpu", "cuda"), ("cuda", "cpu")):
        target = ebb.zeros(target_shape, dtype=dtype, device=end)
        write(target).copy_(read(source.to(start)))
        same(target, expected)


def test_a_strided_copy_may_be_larger_than_the_staging_buffers():
    x = ebb.arange(3 * 180_001, dtype=ebb.int32).view(3, -1)
    there = ebb.empty(180_001, 3, dtype=ebb.int32, device="cuda").copy_(x.T)
    assert ebb.equal(ebb.empty_like(x).copy_(there.T), x)
    assert ebb.equal(there.copy_(x[:, 0]).cpu(), x[:, 0].expand(180_001, 3))


def test_gradients_return_to_the_device_of_their_tensors():
    x, scale = ebb.tensor([1.0, 2.0], requires_grad=True), ebb.tensor(3.0, requires_grad=True)
    there = x.cuda()
    there.register_hook(lambda gradient: seen.append((gradient.is_cuda, ebb.zeros(1).is_cuda)))
    seen = []
    (there.square() * (scale * 2)).cpu().sum().backward()
    assert (x.grad.is_cpu, scale.grad.is_cpu, seen) == (True, True, [(True, False)])
    assert (x.grad.tolist(), scale.grad.item()) == ([12, 24], 10)


def test_a_module_moves_with_its_buffers_and_gradients_and_keeps_its_parameters():
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    weight = model[0].weight
    model(ebb.randn(4, 2)).square().sum().backward()
    assert model.cuda()[0].weight is weight and weight.grad.is_cuda
    assert all(x.is_cuda for x in model.state_dict().values())
    assert not any(x.is_cuda for x in model.cpu().state_dict().values())


def test_copies_and_files_keep_the_device(tmp_path):
    x = ebb.arange(6.0).view(2, 3).cuda().T
    ebb.serialization.save(x, checkpoint := io.BytesIO())
    ebb.save({"x": x}, tmp_path / "x.safetensors")

    def read(**options):
        return ebb.serialization.load(io.BytesIO(checkpoint.getvalue()), **options)

    saved = ebb.load(tmp_path / "x.safetensors", device="cuda")["x"]
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), read(), read(map_location="cuda"), saved):
        assert twin.is_cuda and twin.data_ptr() != x.data_ptr()
        same(twin, x)
    assert read(map_location="cpu").is_cpu


def test_dlpack_shares_the_memory():
    before = ebb.cuda.memory_allocated()
    x = ebb.arange(6.0, device="cuda").view(2, 3).T
    twin = ebb.from_dlpack(x)
    assert x.__dlpack_device__() == (2, 0)
    assert (twin.is_cuda, twin.data_ptr(), twin.stride()) == (True, x.data_ptr(), x.stride())
    twin.add_(1)
    assert np.from_dlpack(x, device="cpu").tolist() == [[1, 4], [2, 5], [3, 6]]
    del x
    assert twin.sum().item() == 21
    del twin
    assert ebb.cuda.memory_allocated() == before


def test_an_empty_out_grows_on_the_device():
    out = ebb.empty(0, device="cuda")
    ebb.neg(ebb.arange(3.0, device="cuda"), out=out)
    assert out.is_cuda and out.tolist() == [0, -1, -2]


def test_indices_may_be_on_the_host():
    x = ebb.arange(4, device="cuda")
    x[[0, 1]] = [7, 8]
    assert x[ebb.tensor([3, 0])].tolist() == [3, 7]


@pytest.mark.parametrize(
    "mix",
    [
        ebb.add,
        ebb.matmul,
        lambda a, b: ebb.neg(a, out=b),
        lambda a, b: ebb.cat([a, b]),
        lambda a, b: a.mul_(b),
        lambda a, b: b.mul_(a),
    ],
)
def test_tensors_on_two_devices_are_refused(mix):
    there, here = ebb.ones(2, 2, device="cuda"), ebb.ones(2, 2)
    with pytest.raises(ebb.Error, match="expected tensors on one device, found cuda.* cpu"):
        mix(there, here)
    assert (there * ebb.tensor(2.0)).sum().item() == 8


def test_what_only_the_host_can_do_is_refused_by_name():
    x = ebb.eye(2, device="cuda")
    with pytest.raises(ebb.Error, match="linalg.eigh?: the cuda back end has no kernel"):
        ebb.linalg.eig(x)
    ebb.distributed.init_process_group()
    with pytest.raises(ebb.Error, match="all_reduce: collectives take only tensors on the CPU"):
        ebb.distributed.all_reduce(x)


def test_exhausted_memory_is_named_and_survived():
    before = ebb.cuda.memory_allocated()
    with pytest.raises(ebb.cuda.OutOfMemoryError, match="the GPU is out of memory: .* were asked for"):
        ebb.empty(2 * ebb.cuda.mem_get_info()[1], dtype=ebb.uint8, device="cuda")
    assert ebb.cuda.memory_allocated() == before
    assert ebb.ones(3, device="cuda").sum().item() == 3


def test_memory_is_counted_and_given_back():
    ebb.cuda.reset_peak_memory_stats()
    before = ebb.cuda.memory_allocated()
    x = ebb.empty(1 << 16, device="cuda")
    assert ebb.cuda.memory_reserved() >= ebb.cuda.memory_allocated() == before + x.nbytes
    del x
    assert (ebb.cuda.memory_allocated(), ebb.cuda.max_memory_allocated()) == (before, before + (4 << 16))
    kept = ebb.cuda.memory_reserved()
    ebb.cuda.empty_cache()
    assert ebb.cuda.memory_reserved() <= kept


def test_bad_input_fails_only_the_thread_that_gave_it():
    x = ebb.arange(4.0, device="cuda")
    wrong = x.index_select(0, ebb.tensor([9], device="cuda"))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: x.sum().item()).result() == 6
    with pytest.raises(ebb.Error, match="index_select.*9"):
        wrong.cpu()
    assert x.sum().item() == 6


def test_the_queries_are_truthful():
    assert ebb.cuda.is_available() and ebb.cuda.is_initialized() and ebb.backends.cudnn.is_available()
    assert (ebb.cuda.device_count(), ebb.cuda.current_device()) == (1, 0)
    assert ebb.accelerator.current_accelerator() == ebb.device("cuda") and not ebb.mps.is_available()
    properties = ebb.cuda.get_device_properties(0)
    assert properties.name == ebb.cuda.get_device_name() != ""
    assert (properties.major, properties.minor) == ebb.cuda.get_device_capability() >= (8, 0)
    assert 0 < ebb.cuda.mem_get_info()[0] <= properties.total_memory
    assert int(ebb.version.cuda.partition(".")[0]) >= 12


WITHOUT_A_GPU = """
import ebb
assert not ebb.cuda.is_available() and ebb.cuda.device_count() == 0
try:
    ebb.ones(1).cuda()
except ebb.Error as error:
    print(error, ebb.ones(3).sum().item())
"""


@pytest.mark.parametrize(("missing", "cause"), [("0", "no CUDA device"), ("nodriver", "no NVIDIA driver")])
def test_a_missing_device_or_driver_is_named_and_survived(missing, cause):
    if missing == "nodriver" and not hasattr(ctypes.CDLL("libebb-cuda.so"), "ebb_emulated_count"):
        pytest.skip("a real driver cannot be hidden")
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "", "EBB_EMULATED_DEVICES": missing}
    done = subprocess.run([sys.executable, "-c", WITHOUT_A_GPU], env=hidden, capture_output=True, text=True)
    assert cause in done.stdout and done.stdout.endswith(" 3.0\n"), done.stderr

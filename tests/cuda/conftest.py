"""The tests here run on a GPU (`make test-cuda`), or on an emulated one (`make test-cuda-host`)."""

import ctypes

import pytest

import ebb


@pytest.fixture(scope="session", autouse=True)
def device():
    """Without a device nothing is skipped: every test fails, with the reason."""
    ebb.zeros(1).to("cuda")


@pytest.fixture(autouse=True)
def seeded_and_without_faults():
    ebb.manual_seed(0)
    yield
    ebb.cuda.synchronize()


@pytest.fixture(scope="session")
def counted(device):
    """How many kernels, products, convolutions and waits a function causes. Only the emulator knows."""
    library = ctypes.CDLL("libebb-cuda.so")
    if not hasattr(library, "ebb_emulated_count"):
        pytest.skip("only the emulator counts calls")
    library.ebb_emulated_count.restype = ctypes.c_int64

    def count(function):
        events = ("kernels", "products", "convolutions", "waits")
        before = {event: library.ebb_emulated_count(event.encode()) for event in events}
        function()
        return {event: library.ebb_emulated_count(event.encode()) - before[event] for event in events}

    return count

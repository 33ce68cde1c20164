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
def emulator(device):
    """The back end's library if it is the emulated one, and None on a real GPU."""
    library = ctypes.CDLL("libebb-cuda.so")
    return library if hasattr(library, "ebb_emulated_count") else None


@pytest.fixture(scope="session")
def counted(emulator):
    """How many kernels, products, convolutions and waits a function causes."""
    if not emulator:
        pytest.skip("only the emulator counts calls")
    emulator.ebb_emulated_count.restype = ctypes.c_int64

    def count(function):
        events = ("kernels", "products", "convolutions", "waits")
        before = {event: emulator.ebb_emulated_count(event.encode()) for event in events}
        function()
        return {event: emulator.ebb_emulated_count(event.encode()) - before[event] for event in events}

    return count

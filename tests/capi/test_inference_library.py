"""libebb-inference.so holds what running a model needs, and no more."""

import re
import subprocess
from pathlib import Path

import pytest

from built import BUILD

LIBRARY = BUILD / "libebb-inference.so"
HEADER = Path(__file__).parents[2] / "include/ebb/c_api.h"


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def symbols(kinds, *arguments):
    return set(
        re.findall(rf"^\w+ [{kinds}] (\S+)$", output_of("nm", "--defined-only", *arguments), re.MULTILINE)
    )


def functions_of(folder):
    """Its objects are named after it if its files were compiled together, and otherwise lie under it."""
    objects = BUILD / "CMakeFiles/ebb_objects.dir"
    together = objects.glob(f"Unity/unity_src_{folder.replace('/', '_')}_*.o")
    return symbols("T", *together, *(objects / "src" / folder).rglob("*.o"))


def test_it_exports_the_header_and_nothing_else():
    declared = set(re.findall(r"^[\w *]+ (ebb_\w+)\(", HEADER.read_text(), re.MULTILINE))
    assert "ebb_run" in declared
    assert symbols("A-Za-z", "--dynamic", LIBRARY) == declared
    assert symbols("T", "--dynamic", BUILD / "libebb.so") >= declared


# ASan refers to every global, so its build keeps the descriptors of unused operators, and what they call.
AUTOGRAD = pytest.param("autograd", marks=pytest.mark.memory)


@pytest.mark.parametrize(
    "folder", [AUTOGRAD, "nn", "optim", "distributed", "train", "quantize", "formats/onnx/export"]
)
def test_it_holds_no_code_from(folder):
    held = symbols("Tt", LIBRARY)
    assert held & functions_of("runtime")
    assert functions_of(folder)
    assert held & functions_of(folder) == set()


def test_it_needs_no_library_for_archives():
    needed = " ".join(re.findall(r"NEEDED.*\[(.*)\]", output_of("readelf", "--dynamic", LIBRARY)))
    assert "libc.so" in needed
    assert "libz" not in needed


@pytest.mark.memory
def test_it_is_at_most_6_5_mb_stripped(tmp_path):
    output_of("strip", "-o", tmp_path / "stripped.so", LIBRARY)
    assert (tmp_path / "stripped.so").stat().st_size <= 6_500_000

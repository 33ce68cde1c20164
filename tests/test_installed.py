"""`cmake --install`, and C and C++ programs outside the tree that build against it."""

import re

import pytest

from built import BUILD
from consumers import C_PROGRAM, CPP_PROGRAM, built_with_cmake, classifies, copy_of, output_of

# A sanitizer's build links only to programs that have the same one.
pytestmark = pytest.mark.memory


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing, as packagers do."""
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "moved")


@pytest.mark.parametrize(
    ("program", "target"),
    [(C_PROGRAM, "inference"), (C_PROGRAM, "ebb"), (CPP_PROGRAM, "ebb"), (CPP_PROGRAM, "shared")],
)
def test_find_package(prefix, tmp_path, program, target):
    finding = "find_package(ebb 0.1 REQUIRED)"
    built = built_with_cmake(tmp_path, program, finding, f"ebb::{target}", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert classifies(built, program)


@pytest.mark.parametrize(
    ("program", "package", "static"),
    [(C_PROGRAM, "ebb-inference", False), (C_PROGRAM, "ebb", True), (CPP_PROGRAM, "ebb", False)],
)
def test_pkg_config(prefix, tmp_path, program, package, static):
    (folder,) = prefix.glob("lib*/pkgconfig")
    query = ["pkg-config", "--cflags", "--libs", *["--static"] * static, package]
    flags = output_of(*query, PKG_CONFIG_PATH=str(folder)).split()
    flags = ["-l:libebb.a" if static and flag == "-lebb" else flag for flag in flags]
    compiler = ["cc"] if program == C_PROGRAM else ["c++", "-std=c++20"]
    output_of(*compiler, copy_of(program, tmp_path), "-o", tmp_path / "program", *flags)
    assert classifies(tmp_path / "program", program, LD_LIBRARY_PATH="" if static else str(folder.parent))


def test_the_command_and_the_licences_are_installed(prefix):
    assert output_of(prefix / "bin" / "ebb", "--version").startswith("ebb ")
    assert {"LICENSE", "THIRD_PARTY.md"} <= {path.name for path in prefix.glob("share/doc/ebb/*")}


def exports_of(library, *flags):
    """One to a line. A build with the CUDA back end also exports second names, for that library alone."""
    symbols = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", *flags, library)
    has_cuda = "EBB_CUDA:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text()
    return re.sub(r"^__wrap_.*\n", "", symbols, flags=re.MULTILINE) if has_cuda else symbols


def test_the_shared_library_exports_only_what_the_headers_name(prefix):
    declared = {word for path in prefix.rglob("*.h") for word in re.findall(r"\w+", path.read_text())}
    (library,) = prefix.glob("lib*/libebb.so")
    symbols = exports_of(library, "--demangle")
    # An older nm cannot demangle Clang's names for operator templates with constraints.
    symbols = re.sub(r"^_ZN3ebb[a-z][a-zA-Z]I\w+$", "ebb::operator", symbols, flags=re.MULTILINE)
    names = [re.search(r"\bebb(_\w+|::[\w:~]+)", symbol) for symbol in symbols.splitlines()]
    assert len(names) > 500
    assert all(names)
    assert [name[0] for name in names if not {*re.findall(r"\w+", name[0])} <= declared] == []


def test_the_python_module_exports_only_its_entry_point_and_is_small(tmp_path):
    (module,) = BUILD.glob("python/ebb/_ebb.*.so")
    assert exports_of(module).split() == ["PyInit__ebb"]
    output_of("strip", module, "-o", tmp_path / "stripped")
    assert (tmp_path / "stripped").stat().st_size <= 10_000_000

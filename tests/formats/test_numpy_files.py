"""NumPy's files, against NumPy itself: through `ebb run`, on a model that returns its input."""

import io
import os
import resource
import stat
import struct
import zipfile

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_node

from small_models import saved, small_model

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def identity(folder, **arrays):
    nodes = [make_node("Identity", [name], [f"{name}'"]) for name in arrays]
    inputs = {name: (x.dtype.newbyteorder("="), x.shape) for name, x in arrays.items()}
    return saved(small_model(nodes, inputs, [f"{name}'" for name in arrays]), folder)


def npy_bytes(x, **options):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, x, **options)
    return stream.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode() + data


def archive(*members, method=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as file:
        for name, data in members:
            file.writestr(name, data)
    return stream.getvalue()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives_of_every_dtype_order_and_endianness(cli, tmp_path, save):
    arrays = {
        f"{endian}{dtype}/{order}é": (X % 7).astype(endian + dtype, order=order)
        for dtype in DTYPES
        for endian in "<>"
        for order in "CF"
    }
    arrays |= {
        "scalar": np.array(3.5),
        "empty": np.zeros((2, 0), "i2"),
        "long": np.arange(5_000_000, dtype="f4"),
    }
    save(tmp_path / "in.npz", **arrays)
    cli("run", identity(tmp_path, **arrays), "--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as found:
        assert list(found) == [f"{name}'" for name in arrays]
        for name, x in arrays.items():
            np.testing.assert_array_equal(found[f"{name}'"], x.astype(x.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize(
    "contents",
    [
        *(npy_bytes(X, version=(major, 0)) for major in (1, 2, 3)),
        with_header('{"shape":(2L,3L,4L,),"fortran_order":False,"descr":"f4"}', X.tobytes()),
    ],
    ids=["1.0", "2.0", "3.0", "python 2"],
)
def test_every_version_of_npy(cli, tmp_path, contents):
    (tmp_path / "x.npy").write_bytes(contents)
    cli("run", identity(tmp_path, x=X), "--input", "x=x.npy", "--output", "y.npy", cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy", mmap_mode="r"), X)


def test_bfloat16_is_two_raw_bytes(cli, tmp_path):
    x = X.astype(ml_dtypes.bfloat16)
    np.save(tmp_path / "x.npy", x)
    model = small_model([make_node("Neg", ["x"], ["y"])], {"x": (x.dtype, x.shape)})
    cli("run", saved(model, tmp_path), "--input", "x.npy", "--output", "y.npy", cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy").view(x.dtype), -x)


def test_any_nonzero_byte_is_true(cli, tmp_path):
    x = np.array([0, 1, 2, 255], np.uint8).view(bool)
    np.save(tmp_path / "x.npy", x)
    cli("run", identity(tmp_path, x=x), "--input", "x.npy", "--output", "y.npy", cwd=tmp_path)
    assert np.load(tmp_path / "y.npy").view(np.uint8).tolist() == [0, 1, 1, 1]


def test_zip64_records(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 8)
    np.savez(tmp_path / "in.npz", x=X, z=-X)
    monkeypatch.undo()
    assert b"PK\x06\x06" in (tmp_path / "in.npz").read_bytes()
    cli("run", identity(tmp_path, x=X, z=X), "--input", "in.npz", "--output", "out.npz", cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["z'"], -X)


def shaped(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


GOOD = archive(("x.npy", npy_bytes(X)))
SIZE_FIELD = GOOD.index(b"PK\x01\x02") + 24
BAD_FILES = [
    ("npy", b"", "found an empty file"),
    ("npy", b"1,2,3\n4,5,6\n", 'starts with "1,2,3'),
    ("npy", GOOD, "found a zip archive"),
    ("npy", npy_bytes(X)[:40], "ends inside its header"),
    ("npy", npy_bytes(X)[:-1], "float32[2,3,4] takes 96 bytes, found 95"),
    ("npy", b"\x93NUMPY\x04\x00", "version is 4.0"),
    ("npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "the limit is"),
    ("npy", npy_bytes(X.astype(complex)), 'the dtype is "<c16"'),
    ("npy", npy_bytes(np.array([None])), "pickled"),
    ("npy", npy_bytes(np.zeros(2, "f4,i4")), "structured"),
    ("npy", with_header("{'descr': '<f4'}"), "must give descr, fortran_order and shape"),
    ("npy", shaped((-1,)), "expected a size"),
    ("npy", shaped((2**70,)), "expected a size"),
    ("npy", shaped((2**40, 2**40)), "1099511627776"),
    ("npy", shaped((10**10,)), "cut short"),
    ("npz", npy_bytes(X), "expected a .npz archive"),
    ("npz", GOOD[:-30], "cut short"),
    ("npz", GOOD.replace(X.tobytes(), (X + 1).tobytes()), "damaged: CRC error"),
    ("npz", GOOD[:SIZE_FIELD] + b"\x00\x00\x00\x7f" + GOOD[SIZE_FIELD + 4 :], "cannot hold"),
    ("npz", archive(("x.npy", npy_bytes(X) + b"more")), "more bytes than its shape"),
    ("npz", archive(("x.npy", npy_bytes(X)), ("x", npy_bytes(X))), 'two arrays are named "x"'),
    ("npz", archive(("x.npy", npy_bytes(X)), method=zipfile.ZIP_BZIP2), "compression method is 12"),
    ("npz", archive(("data.pkl", b"\x80\x02}q\x00.......")), 'array "data.pkl": expected a .npy array'),
]


@pytest.mark.parametrize(("suffix", "contents", "message"), BAD_FILES, ids=[row[2] for row in BAD_FILES])
def test_bad_files_are_named_with_the_cause(cli, tmp_path, suffix, contents, message):
    (tmp_path / f"bad.{suffix}").write_bytes(contents)
    error = cli("run", identity(tmp_path, x=X), "--input", f"bad.{suffix}", cwd=tmp_path, status=1).stderr
    assert error.startswith(f"error: bad.{suffix}: ")
    assert message in error


@pytest.mark.parametrize("name", ["out.npy", "out.npz"])
def test_a_failed_write_keeps_the_old_file(cli, tmp_path, name):
    model = identity(tmp_path, x=np.zeros(100_000, "f4"))
    (tmp_path / name).write_text("old")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    error = cli("run", model, "--output", name, cwd=tmp_path, preexec_fn=limit, status=1).stderr
    assert f"cannot write {name}: File too large" in error
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", name]
    assert (tmp_path / name).read_text() == "old"


def test_writing_keeps_links_and_permissions(cli, tmp_path):
    (tmp_path / "real.npz").touch(0o600)
    (tmp_path / "link.npz").symlink_to("real.npz")
    cli("run", identity(tmp_path, x=X), "--output", tmp_path / "link.npz")
    assert (tmp_path / "link.npz").is_symlink()
    assert stat.S_IMODE((tmp_path / "real.npz").stat().st_mode) == 0o600
    assert np.load(tmp_path / "real.npz")["x'"].shape == X.shape

"""Repeats PyTorch's samples on Ebb, and says of each operator or module how it fared."""

import fnmatch
import importlib.metadata
import os
import pickle
import subprocess
import sys
import warnings
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ebb
from peers.pytorch_db.cases import ADAPTED, Array, Layer, Missing, Result, answer, build, describe, find, walk

VERSION = importlib.metadata.version("torch").partition("+")[0]
MAIN_DTYPES = ("float32", "int64")
HERE = Path(__file__).parent

# An error may be this share of the value, plus a tenth of that share of the tensor's largest value.
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float64": 1e-5}
TOLERANCE = 2e-4


class Finding(NamedTuple):
    call: str
    reason: str

    def __str__(self):
        return f"{self.call}: {self.reason}"


@dataclass
class Verdict:
    """`lacking` has the other spellings and dtypes that are refused."""

    name: str
    is_missing: bool = False
    differences: list[Finding] = field(default_factory=list)
    refusals: list[Finding] = field(default_factory=list)
    lacking: dict[str, Finding] = field(default_factory=dict)
    has_complex: bool = False

    @property
    def is_right(self):
        return not (self.is_missing or self.differences or self.refusals)


def recorded(kind):
    """The files of "operators" or "modules". The first call for a version of PyTorch takes a minute."""
    recipe = zlib.crc32((HERE / "cases.py").read_bytes() + (HERE / "record.py").read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "ebb" / "pytorch-db" / f"{VERSION}-{recipe:08x}"
    if not (folder / kind).exists():
        subprocess.run(
            [sys.executable, "-m", "peers.pytorch_db.record", folder], cwd=HERE.parents[1], check=True
        )
    return sorted((folder / kind).iterdir())


def _values_differ(ours, theirs):
    if theirs.dtype.kind in "biu":
        return ours != theirs
    tolerance = TOLERANCES.get(theirs.dtype.name, TOLERANCE)
    ours, theirs = (x.astype(np.complex128) for x in (ours, theirs))
    largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0.1)
    return ~np.isclose(ours, theirs, tolerance, tolerance * largest / 10, equal_nan=True)


def _difference(ours, theirs, values=True, layout=True):
    if type(ours) is not type(theirs):
        return f"{type(ours).__name__} for {type(theirs).__name__}"
    if isinstance(theirs, Result):
        steps = [
            [step for step, n in zip(x.strides, x.values.shape, strict=True) if n > 1] for x in (ours, theirs)
        ]
        if found := _difference(ours.values, theirs.values, values):
            return found
        if layout and theirs.values.size and steps[0] != steps[1]:
            return f"strides {ours.strides} for {theirs.strides}, in shape {theirs.values.shape}"
        is_alike = not layout or ours.shares_input == theirs.shares_input
        return None if is_alike else "a view for a copy" if ours.shares_input else "a copy for a view"
    if not isinstance(theirs, np.ndarray):
        return None if ours == theirs else f"{ours} for {theirs}"
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"{ours.dtype}{list(ours.shape)} for {theirs.dtype}{list(theirs.shape)}"
    if values and (wrong := _values_differ(ours, theirs)).any():
        return f"{wrong.sum()} of {wrong.size} values, such as {ours[wrong][0]} for {theirs[wrong][0]}"
    return None


def _compare(found, expected, **options):
    for part, theirs in expected.items():
        if len(ours := found[part]) != len(theirs):
            return f"{len(ours)} {part}s for {len(theirs)}"
        for i, pair in enumerate(zip(ours, theirs, strict=True)):
            if difference := _difference(*pair, **options):
                return f"{part} {i}: {difference}"
    return None


def _in_float64(item):
    if isinstance(item, Layer):
        return replace(item, state=walk(item.state, _in_float64))
    is_single = isinstance(item, Array) and item.memory.dtype.name in ("float32", "complex64")
    return replace(item, memory=item.memory * np.float64(1)) if is_single else item


def _is_as_exact(found, case):
    """Where a float32 answer is ill-conditioned, Ebb's may be twice as far from float64's as PyTorch's is."""
    import torch  # Slow, and seldom needed.

    target, args, kwargs = walk((case.target, case.args, case.kwargs), _in_float64)
    exact = answer(
        torch, replace(case, target=target, args=args, kwargs=kwargs), gradients="gradient" in case.answer
    )
    for part in case.answer:
        for results in zip(found[part], case.answer[part], exact[part], strict=True):
            ours, theirs, truth = (np.asarray(getattr(each, "values", each)) for each in results)
            wrong = _values_differ(ours, theirs)
            if wrong.any() and not (
                ours.dtype.kind in "fc"
                and np.abs(ours - truth)[wrong].max() <= 2 * np.nanmax(np.abs(theirs - truth))
            ):
                return False
    return True


def _check_call(entry, case):
    found = answer(ebb, case, gradients="gradient" in case.answer)
    found.setdefault("gradient", [])
    difference = _compare(found, case.answer, values=not (case.is_random or "empty" in entry.name))
    is_rounding = difference and not _compare(found, case.answer, values=False) and _is_as_exact(found, case)
    return None if is_rounding else difference


def _check_form(form, case):
    """The other spellings must give the same values. None if this sample does not suit the form."""
    expected = {"output": case.answer["output"]}
    first, tensors = case.args[0], [x for x in expected["output"] if isinstance(x, Result)]
    if form == "out=":
        args, kwargs = build(ebb, (case.args, case.kwargs), gradients=False)
        outs = [ebb.from_numpy(np.zeros(0, x.values.dtype)) for x in tensors]
        find(ebb, case.target)(*args, **kwargs, out=outs if len(outs) > 1 else outs[0])
        return _compare({"output": describe(ebb, outs)}, expected, layout=False)
    find(ebb, form)
    if form.startswith("Tensor.") and not isinstance(first, Array):
        return None
    if not form.endswith("_") or form.endswith("__"):
        return _compare(answer(ebb, case, form, gradients=False), expected, layout=False)
    values = tensors[0].values
    if (values.shape, values.dtype) != (first.shape, first.memory.dtype) or 0 in first.strides:
        return None
    return _difference(answer(ebb, case, form, gradients=False)["state"][0], values)


def summary(case):
    def short(x):
        return f"{x.memory.dtype}{list(x.shape)}:{x.strides}" if isinstance(x, Array) else x

    made = "" if isinstance(case.target, str) else f"{case.target.args} {case.target.kwargs} "
    return f"{made[:150]}{walk(case.args, short)} {walk(case.kwargs, short)}"[:400]


def judge(path):
    entry = pickle.loads(path.read_bytes())
    verdict = Verdict(entry.name, has_complex=any(case.dtype == "complex64" for case in entry.cases))
    plain = [case for case in entry.cases if case.dtype == "float32" and case.args and not case.is_random]
    has_forms = entry.cases[0].target not in list(ADAPTED) and "empty" not in entry.name
    checks = [(case.dtype, case) for case in entry.cases]
    checks += [(form, case) for form in entry.forms if has_forms for case in plain[:4]]
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for kind, case in checks:
            try:
                difference = _check_call(entry, case) if kind == case.dtype else _check_form(kind, case)
            except (Missing, RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
                finding = Finding(summary(case), " ".join(str(error).split())[:200])
                if isinstance(error, Missing) and str(error) == getattr(case.target, "name", case.target):
                    return Verdict(entry.name, is_missing=True)
                if kind in MAIN_DTYPES:
                    verdict.refusals.append(finding)
                else:
                    verdict.lacking.setdefault(kind, finding)
            else:
                verdict.differences += [Finding(f"{kind} {summary(case)}", difference)] if difference else []
    return verdict


def verdicts(kind, patterns=("*",)):
    return [
        judge(path) for path in recorded(kind) if any(fnmatch.fnmatch(path.name, each) for each in patterns)
    ]

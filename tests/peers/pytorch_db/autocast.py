"""Repeats the float32 samples under `autocast("cpu")`, on both libraries, and compares their dtypes."""

import fnmatch
import itertools
import pickle
import warnings
from dataclasses import replace

import ml_dtypes
import numpy as np
import torch

import ebb
from peers.pytorch_db.cases import Array, Layer, Missing, build, function_of, leaves, walk
from peers.pytorch_db.judge import Finding, recorded, summary

MOST_KINDS = 40  # Of samples, for each entry.
# How many of a sample's tensors come in bfloat16: none, only the first, as from an earlier layer, or all.
HALVED = (0, 1, np.inf)


def _kind(case):
    """What a dtype may depend on: the ranks, whether there is one element or none, and the named options."""

    def outline(item):
        if isinstance(item, Array):
            return len(item.shape), min(np.prod(item.shape), 2)
        return item if isinstance(item, str | bool | None) else type(item)

    made = (case.target.args, case.target.kwargs) if isinstance(case.target, Layer) else ()
    return repr(walk((made, case.args, case.kwargs, case.training), outline))


def _samples(entry):
    kinds = list({_kind(case): case for case in entry.cases if case.dtype == "float32"}.values())
    return kinds[:: len(kinds) // MOST_KINDS + 1]


def _halved(case, count):
    seen = itertools.count()

    def halve(item):
        is_chosen = isinstance(item, Array) and item.memory.dtype == np.float32 and next(seen) < count
        return replace(item, memory=item.memory.astype(ml_dtypes.bfloat16)) if is_chosen else item

    args, kwargs = walk((case.args, case.kwargs), halve)
    return replace(case, args=args, kwargs=kwargs), min(count, next(seen))


def _dtypes(library, case):
    """None if the call is refused."""
    try:
        is_layer = isinstance(case.target, Layer)
        call = (
            build(library, case.target).train(case.training)
            if is_layer
            else function_of(library, case.target)
        )
        args, kwargs = build(library, (case.args, case.kwargs))
        with library.autocast("cpu", library.bfloat16):
            outputs = leaves(call(*args, **kwargs))
    except (Missing, RuntimeError, TypeError, ValueError, IndexError):
        return None
    return [str(y.dtype).rpartition(".")[2] for y in outputs if isinstance(y, library.Tensor)]


def compare(kind, patterns=("*",)):
    """For each entry, how many calls both libraries ran, those that differ, and those that Ebb refuses."""
    for path in recorded(kind):
        if not any(fnmatch.fnmatch(path.name, each) for each in patterns):
            continue
        compared, differences, refusals = 0, [], []
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            for sample in _samples(pickle.loads(path.read_bytes())):
                variants = {number: case for case, number in (_halved(sample, count) for count in HALVED)}
                for case in variants.values():
                    if (theirs := _dtypes(torch, case)) is None:
                        continue
                    ours = _dtypes(ebb, case)
                    compared += ours is not None
                    if ours != theirs:
                        findings = refusals if ours is None else differences
                        findings.append(Finding(summary(case), f"{ours} for {theirs}"))
        yield path.name, compared, differences, refusals

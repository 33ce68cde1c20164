"""What Python code mentions, and whose code it is."""

import dis
import functools
import site
import sys
import sysconfig
import types
from typing import NamedTuple

from ebb import _types

_INSTALLED = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    site.getusersitepackages(),
    "<frozen",
)
_VARIABLE_ACCESSES = {
    f"{verb}_{place}"
    for verb in ("LOAD", "STORE", "DELETE")
    for place in ("GLOBAL", "NAME", "DEREF", "CLASSDEREF")
}
IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which no class statement sets.


class Mentions(NamedTuple):
    variables: frozenset[str]  # Read or written, other than local ones.
    names: frozenset[str]  # Every name by which the code could reach an attribute.
    imports: frozenset[str]  # As written, without leading dots.


@functools.lru_cache(maxsize=4096)
def mentions(code: types.CodeType) -> Mentions:
    """Includes those of the functions that the code defines."""
    steps = list(dis.get_instructions(code))
    own = Mentions(
        frozenset(step.argval for step in steps if step.opname in _VARIABLE_ACCESSES) - {"__class__"},
        frozenset((*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str)))),
        frozenset(step.argval for step in steps if step.opname == "IMPORT_NAME"),
    )
    inner = [mentions(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return Mentions(*(first.union(*rest) for first, *rest in zip(own, *inner, strict=True)))


def imported_modules(function: types.FunctionType) -> set[str]:
    """The full names that the function's own import statements could stand for, absolute or relative."""
    package = (function.__globals__.get("__package__") or "").split(".")
    return {
        ".".join(filter(None, [*package[:depth], name]))
        for written in mentions(function.__code__).imports
        for name in (written, written.partition(".")[0])
        for depth in range(len(package) + 1)
    }


def is_ours(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in ("ebb", _types.printed_package)


def is_installed(module_name: str) -> bool:
    """True for a part of Python or of an installed package other than Ebb."""
    file = getattr(sys.modules.get(module_name), "__file__", None) or ""
    return not is_ours(module_name) and (
        module_name in sys.builtin_module_names or file.startswith(_INSTALLED)
    )


def is_library_class(cls: type) -> bool:
    """A class that `exec` made may name "builtins" as its module."""
    return cls.__module__ != "builtins" and is_installed(cls.__module__)


def is_foreign(function: types.FunctionType) -> bool:
    """True in an installed file that imports nothing from Ebb. A walk through such libraries has no end."""
    return function.__code__.co_filename.startswith(_INSTALLED) and not any(
        is_ours(x.__name__ if type(x) is types.ModuleType else x.__module__)
        for x in function.__globals__.values()
        if type(x) in (types.ModuleType, types.FunctionType, type)
    )


def is_written_in_c(cls: type) -> bool:
    """True also if one of its bases is, other than `object`."""
    return any(
        base.__flags__ & IMMUTABLE_TYPE or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        for base in cls.__mro__[:-1]
    )

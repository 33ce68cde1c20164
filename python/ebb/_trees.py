"""Nested tuples, lists and dicts, whose leaves are anything else."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict | tuple | list):
        return [
            leaf for child in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(child)
        ]
    return [tree]


def map_leaves(tree: Any, change: Callable[[Any], Any]) -> Any:
    """A tree of the same structure, with `change` applied to each leaf."""
    if isinstance(tree, dict):
        return {key: map_leaves(child, change) for key, child in tree.items()}
    if isinstance(tree, tuple | list):
        children = [map_leaves(child, change) for child in tree]
        return type(tree)(*children) if hasattr(tree, "_fields") else type(tree)(children)
    return change(tree)


def with_leaves(tree: Any, replacements: Iterable[Any]) -> Any:
    remaining = iter(replacements)
    return map_leaves(tree, lambda _: next(remaining))


def spread(prefix: Any, tree: Any) -> list[Any] | None:
    """One leaf of `prefix` for each leaf of `tree`, which may go on deeper. None if they do not match."""
    if not isinstance(prefix, dict | tuple | list):
        return [prefix] * len(leaves(tree))
    if isinstance(prefix, dict):
        if not isinstance(tree, dict) or prefix.keys() != tree.keys():
            return None
        prefix, tree = [prefix[key] for key in tree], list(tree.values())
    if not isinstance(tree, tuple | list) or len(prefix) != len(tree):
        return None
    parts = [spread(mine, theirs) for mine, theirs in zip(prefix, tree, strict=True)]
    return None if None in parts else [leaf for part in parts for leaf in part or ()]

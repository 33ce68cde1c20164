"""Eager code as a graph: `compile`, `export` and `compile_step`."""

"""Reads the public interface. `make api` writes the reference pages from it, and records its new names."""

from pathlib import Path

ROOT = Path(__file__).parents[2]

# An owner and a name in it, such as ("python ebb.Model", "run") or ("command ebb run", "--json").
Name = tuple[str, str]

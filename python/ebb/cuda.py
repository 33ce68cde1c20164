"""Lets scripts that look for a GPU find that there is none."""

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed", "manual_seed_all"]


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def empty_cache() -> None:
    """Frees the memory of every GPU, of which there are none."""


def manual_seed_all(seed: int) -> None:
    """Seeds every GPU, of which there are none."""


manual_seed = manual_seed_all

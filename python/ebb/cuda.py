"""Lets scripts that look for a GPU find that there is none."""


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0

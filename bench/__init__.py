"""Benchmarks, and the reference models that they share with the tests."""

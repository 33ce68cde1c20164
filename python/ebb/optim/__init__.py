"""Optimisers and learning-rate schedules, with PyTorch's names and formulas."""

from ebb.optim import lr_scheduler
from ebb.optim.optimizer import SGD, Adagrad, Adam, AdamW, Optimizer

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Optimizer", "lr_scheduler"]

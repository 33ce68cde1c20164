"""Optimisers and learning-rate schedules, with PyTorch's names and formulas."""

from ebb.optim import lr_scheduler
from ebb.optim.composed import Adadelta, RMSprop
from ebb.optim.optimizer import SGD, Adagrad, Adam, AdamW, Optimizer

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]

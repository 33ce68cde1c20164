"""Optimisers and learning-rate schedules, with PyTorch's names and formulas."""

from ebb.optim import lr_scheduler
from ebb.optim._composed import Adadelta, RMSprop
from ebb.optim._fused import SGD, Adagrad, Adam, AdamW
from ebb.optim.optimizer import Optimizer

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]

"""Tensor's methods and properties. Importing this package attaches them to the class."""

from ebb._methods import conversion, filling, functions, protocols, shapes, storage
from ebb._methods.copying import _rebuild  # Older pickles name it here.
from ebb._methods.gradients import Hook as Hook
from ebb._methods.properties import PROPERTIES as PROPERTIES
from ebb._methods.properties import GradFn as GradFn
from ebb._methods.registry import METHODS as METHODS

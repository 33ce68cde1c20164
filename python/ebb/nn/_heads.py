"""Layers that score classes or pairs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ebb import _ebb
from ebb._creation import zeros
from ebb._ebb import Tensor
from ebb._types import Device, Error
from ebb.nn import functional, init
from ebb.nn._containers import ModuleList, Sequential
from ebb.nn._layers import DType, Linear
from ebb.nn._losses import _WeightedLoss
from ebb.nn._module import Module
from ebb.nn.parameter import Parameter


class Bilinear(Module):
    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        self.weight = Parameter(zeros(out_features, in1_features, in2_features, device=device, dtype=dtype))
        self.register_parameter(
            "bias", Parameter(zeros(out_features, device=device, dtype=dtype)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -(self.in1_features**-0.5), self.in1_features**-0.5)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return functional.bilinear(input1, input2, self.weight, self.bias)


class LinearCrossEntropyLoss(_WeightedLoss, function="linear_cross_entropy"):
    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: Sequence[int] = (),
        bias: bool = False,
        device: Device = None,
        dtype: DType = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: None = None,
    ) -> None:
        names = ("reduction", "weight", "ignore_index", "label_smoothing", "options")
        self._bind({name: value for name, value in locals().items() if name in names})
        self.num_classes, self.out_features = num_classes, tuple(out_features)
        self.linear = Linear(in_features, num_classes * math.prod(out_features), bias, device, dtype)

    def reset_parameters(self) -> None:
        self.linear.reset_parameters()

    def forward(self, input: Tensor, target: Tensor) -> Any:
        weight = self.linear.weight.unflatten(0, (self.num_classes, *self.out_features))
        return super().forward(input, weight, target, linear_bias=self.linear.bias)


class _Scored(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """The head scores the frequent classes and each cluster of rare ones, which has a narrower layer."""

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if not cutoffs or any(a >= b for a, b in itertools.pairwise([0, *self.cutoffs])):
            raise Error(f"AdaptiveLogSoftmaxWithLoss: cutoffs {cutoffs} must rise from 1 to {n_classes - 1}")
        self.in_features, self.n_classes = in_features, n_classes
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters = cutoffs[0], len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for number, (start, stop) in enumerate(itertools.pairwise(self.cutoffs), 1):
            width = int(in_features // div_value**number)
            sizes = ((in_features, width), (width, stop - start))
            self.tail.append(Sequential(*(Linear(*each, False, device, dtype) for each in sizes)))

    def forward(self, input_: Tensor, target_: Tensor) -> _Scored:
        if target_.shape != input_.shape[:-1] or ((target_ < 0) | (target_ >= self.n_classes)).any():
            raise Error(f"AdaptiveLogSoftmaxWithLoss: each row needs a target from 0 to {self.n_classes - 1}")
        x, target = input_.reshape(-1, self.in_features), target_.reshape(-1, 1)
        clusters = _ebb.bucketize(target, target.new_tensor(self.cutoffs), right=True)
        in_head = target.where(clusters == 0, clusters + (self.shortlist_size - 1))
        scores = self.head(x).log_softmax(1).gather(1, in_head)
        for number, (layer, start) in enumerate(zip(self.tail, self.cutoffs, strict=False), 1):
            if len(rows := (clusters == number).nonzero()[:, 0]):
                scores = scores.index_add(
                    0, rows, layer(x[rows]).log_softmax(1).gather(1, target[rows] - start)
                )
        return _Scored(scores.view(target_.shape), -scores.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        head, first = self.head(input).log_softmax(-1), self.shortlist_size
        rare = [
            layer(input).log_softmax(-1) + head[..., first + i, None] for i, layer in enumerate(self.tail)
        ]
        return _ebb.cat([head[..., :first], *rare], -1)

    def predict(self, input: Tensor) -> Tensor:
        return self.log_prob(input).argmax(-1)

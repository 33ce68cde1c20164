"""Convolution, pooling and resizing layers."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

from ebb._types import Device
from ebb.nn._layers import DType, Sizes
from ebb.nn._native import Layer
from ebb.nn.parameter import Parameter


def _padding_settings(padding: Sizes | str) -> dict[str, Any]:
    return {"padding": 0 if padding in ("same", "valid") else padding, "same_padding": padding == "same"}


class _Conv(Layer):
    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        self._build(locals(), **_padding_settings(padding))

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings()
        return settings | {"padding": "same"} if settings.pop("same_padding", False) else settings

    def _configure(self, name: str, value: Any) -> None:
        self._native.configure(_padding_settings(value) if name == "padding" else {name: value})


class Conv1d(_Conv): ...


class Conv2d(_Conv): ...


class Conv3d(_Conv): ...


class _ConvTranspose(Layer):
    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        self._build(locals())


class ConvTranspose1d(_ConvTranspose): ...


class ConvTranspose2d(_ConvTranspose): ...


class ConvTranspose3d(_ConvTranspose): ...


class _Pool(Layer):
    def _settings(self) -> dict[str, Any]:
        """As PyTorch shows them: one value for all axes is a number, and the stride is never left out."""
        settings = super()._settings()
        if "stride" in settings:
            settings["stride"] = settings["stride"] or settings["kernel_size"]
        return {k: v[0] if isinstance(v, tuple) and len(v) == 1 else v for k, v in settings.items()}


class _MaxPool(_Pool):
    _only_defaults = MappingProxyType({"return_indices": False})

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        self._build(locals())


class MaxPool1d(_MaxPool): ...


class MaxPool2d(_MaxPool): ...


class MaxPool3d(_MaxPool): ...


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self._build(locals())


class AvgPool1d(_AvgPool): ...


class AvgPool2d(_AvgPool): ...


class AvgPool3d(_AvgPool): ...


class _AdaptivePool(_Pool):
    def __init__(self, output_size: Sizes) -> None:
        self._build(locals())


class AdaptiveAvgPool1d(_AdaptivePool): ...


class AdaptiveAvgPool2d(_AdaptivePool): ...


class AdaptiveAvgPool3d(_AdaptivePool): ...


class AdaptiveMaxPool1d(_AdaptivePool): ...


class AdaptiveMaxPool2d(_AdaptivePool): ...


class AdaptiveMaxPool3d(_AdaptivePool): ...


class Upsample(Layer):
    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self._build(locals())

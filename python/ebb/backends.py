"""Lets scripts look for GPU libraries, and set their switches. None of those changes a result."""

from contextlib import nullcontext
from types import SimpleNamespace

from ebb import _ebb
from ebb.cuda import is_available as _has_cuda

__all__ = ["cuda", "cudnn", "mkl", "mkldnn", "mps", "openmp"]


def _no() -> bool:
    return False


def _set_without_effect(enabled: bool) -> None:
    pass


cuda = SimpleNamespace(
    is_built=_has_cuda,
    matmul=SimpleNamespace(allow_tf32=False, fp32_precision="none"),
    sdp_kernel=lambda *kernels, **named: nullcontext(),
    **{f"enable_{kernel}_sdp": _set_without_effect for kernel in ("cudnn", "flash", "math", "mem_efficient")},
)
cudnn = SimpleNamespace(
    is_available=_has_cuda,
    version=lambda: _ebb.gpu_status()["dnn_version"] if _has_cuda() else None,
    flags=lambda *switches, **named: nullcontext(),
    enabled=False,
    benchmark=False,
    deterministic=False,
    allow_tf32=False,
)
mkl = SimpleNamespace(is_available=_no)
mkldnn = SimpleNamespace(is_available=_no, enabled=False)
mps = SimpleNamespace(is_available=_no, is_built=_no)
openmp = SimpleNamespace(is_available=_no)

"""Dense linear algebra on batches of matrices. NumPy's LAPACK computes the factorisations."""

from ebb import _keywords
from ebb.amp import _in_float32, _rounded
from ebb.linalg import _elimination as _elimination
from ebb.linalg import _orthogonal as _orthogonal
from ebb.linalg._elimination import (
    cholesky,
    cholesky_ex,
    det,
    inv,
    inv_ex,
    lu,
    lu_factor,
    lu_factor_ex,
    lu_solve,
    slogdet,
    solve,
    solve_ex,
    solve_triangular,
    tensorinv,
    tensorsolve,
)
from ebb.linalg._lapack import LinAlgError
from ebb.linalg._norms import cond, matrix_norm, norm, vector_norm
from ebb.linalg._orthogonal import householder_product, qr
from ebb.linalg._products import cross, diagonal, matmul, matrix_exp, matrix_power, multi_dot, vander, vecdot
from ebb.linalg._spectral import (
    eig,
    eigh,
    eigvals,
    eigvalsh,
    lstsq,
    matrix_rank,
    matrix_sqrth,
    pinv,
    polar,
    svd,
    svdvals,
)

__all__ = [
    "LinAlgError", "cholesky", "cholesky_ex", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "householder_product", "inv", "inv_ex", "lstsq", "lu", "lu_factor", "lu_factor_ex",
    "lu_solve", "matmul", "matrix_exp", "matrix_norm", "matrix_power", "matrix_rank", "matrix_sqrth",
    "multi_dot", "norm", "pinv", "polar", "qr", "slogdet", "solve", "solve_ex", "solve_triangular", "svd",
    "svdvals", "tensorinv", "tensorsolve", "vander", "vecdot", "vector_norm",
]  # fmt: skip

for _name in (
    "cholesky", "cholesky_ex", "cond", "eig", "eigh", "eigvals", "eigvalsh", "householder_product", "inv",
    "inv_ex", "lstsq", "matrix_rank", "matrix_sqrth", "pinv", "qr", "solve", "svd", "svdvals",
    "tensorinv", "tensorsolve",
):  # fmt: skip
    globals()[_name] = _in_float32(globals()[_name])
for _name in ("pinv", "vecdot"):
    globals()[_name] = _rounded(globals()[_name])
_keywords.adapt_all(globals(), __all__)

"""Tensors as text. Values print as NumPy's do, and follow its print options."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING, Any

from opdock._dtypes import bfloat16, float32
from opdock._native import Tensor, zeros

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _corners(x: Tensor, edge: int) -> NDArray[Any]:
    """Reads only the ends of the long axes. One zero stands for what lies between them."""
    import numpy as np

    ends = [
        (slice(None),) if extent <= 2 * edge else (slice(0, edge), slice(-max(edge, 1), None))
        for extent in x.shape
    ]
    shape = [min(extent, 2 * edge + 1) for extent in x.shape]
    corners = np.zeros(shape, "float32" if x.dtype == bfloat16 else x.dtype.name)
    for key in product(*ends):
        corners[key] = x[key].numpy()
    return corners


def _is_summarized(x: Tensor) -> bool:
    import numpy as np

    return x.ndim > 0 and x.size > np.get_printoptions()["threshold"]


def _format_values(x: Tensor, separator: str, prefix: str = "", suffix: str = "") -> str:
    import numpy as np

    options: dict[str, Any] = {"separator": separator, "prefix": prefix, "suffix": suffix}
    if _is_summarized(x):
        corners = _corners(x, np.get_printoptions()["edgeitems"])
        return np.array2string(corners, threshold=0, **options)
    return np.array2string(x.numpy(), **options)


def _is_traced(x: Tensor) -> bool:
    """Reading such a tensor would make its hybridized block run eagerly."""
    return x.storage_id == 0


def to_repr(x: Tensor) -> str:
    parts = ["<traced>" if _is_traced(x) else _format_values(x, ", ", "Tensor(", ",")]
    if _is_traced(x) or _is_summarized(x) or (x.size == 0 and x.ndim > 1):
        parts.append(f"shape={x.shape}")
    parts.append(f"dtype={x.dtype.name}")
    if x.layout != zeros((1,) * x.ndim, float32._code).layout:
        parts.append(f"layout={x.layout!r}")
    if x.device != "cpu":
        parts.append(f"device={x.device!r}")
    return f"Tensor({', '.join(parts)})"


def to_str(x: Tensor) -> str:
    if _is_traced(x):
        return to_repr(x)
    return str(x.numpy()) if x.ndim == 0 else _format_values(x, " ")

"""Check that values are what ``input_scale`` says they are."""

import numpy as np

from skde.parallel import kernel

NOT_FINITE, NEGATIVE, FRACTIONAL, BAD_INDEX = 1, 2, 4, 8
LARGEST = 1e18  # sums of squares stay far from overflow

_FORBIDDEN = {
    "counts": BAD_INDEX | NOT_FINITE | NEGATIVE | FRACTIONAL,
    "estimated_counts": BAD_INDEX | NOT_FINITE | NEGATIVE,
    "normalized": BAD_INDEX | NOT_FINITE | NEGATIVE,
    "log": BAD_INDEX | NOT_FINITE,
}
SCALES = tuple(_FORBIDDEN)
COUNTS = ("counts", "estimated_counts")  # the scales that are summed, and still hold depth


@kernel
def validation_flags(values: np.ndarray) -> int:
    """Return the validation flags above that hold for any of a vector of values."""
    not_finite = negative = fractional = False
    for i in range(values.size):  # free of branches, so that it runs in SIMD lanes
        value = np.float64(values[i])
        not_finite |= not abs(value) <= LARGEST
        negative |= bool(value < 0)
        fractional |= value != np.floor(value)
    return NOT_FINITE * not_finite + NEGATIVE * negative + FRACTIONAL * fractional


@kernel
def out_of_range(indices: np.ndarray, size: int) -> bool:
    """Tell whether any of a sparse matrix's indices, viewed as unsigned, reaches ``size``."""
    largest = indices.dtype.type(0)
    for i in range(indices.size):
        largest = max(largest, indices[i])
    return largest >= size


def complaint(flags: int, scale: str) -> str | None:
    """Say what is wrong with values that have ``flags``, if ``scale`` forbids any of them."""
    flags &= _FORBIDDEN[scale]
    if flags & BAD_INDEX:
        return "is a damaged sparse matrix: an index lies outside its shape."
    if flags & NOT_FINITE:
        return f"contains NaN, infinity or a value beyond {LARGEST:g}."
    if flags & NEGATIVE:
        return (
            f"contains negative values, which input_scale={scale!r} rules out. Negative values in "
            "data usually come from logs or scaling."
        )
    if flags & FRACTIONAL:
        return "contains values that are not whole numbers, so it does not hold raw counts."
    return None

"""Hashes of rows and labels, equal for equal values in any process or release."""

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from sklearn.utils import murmurhash3_32

from sklearn_mlp_mdn._data.columns import as_label
from sklearn_mlp_mdn._data.tables import Matrix, take_rows
from sklearn_mlp_mdn._utils.arrays import Array, chunks


def mix(bits: Array) -> Array:
    """Scramble 64-bit integers, by the last step of the SplitMix64 generator."""
    bits = bits.astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> shift
        bits *= factor
    return bits ^ (bits >> 31)


def _hash_numbers(values: Array) -> Array:
    values = np.add(values, 0.0, dtype=np.float64, order="C")  # -0.0 becomes 0.0.
    values[np.isnan(values)] = np.nan
    salts = mix(np.arange(1, values.shape[1] + 1))
    return mix(values.view(np.uint64) + salts).sum(axis=1)


def hash_rows(matrix: Matrix, rows: Array) -> Array:
    """Return a 64-bit hash of each of these rows."""
    parts = chunks(len(rows), 4 * matrix.shape[1])
    return np.concatenate([_hash_numbers(take_rows(matrix, rows[p])) for p in parts])


def hash_labels(values: Array) -> Array:
    """Hash each row of a y or of groups, of any type."""
    if values.dtype.names:
        values = structured_to_unstructured(values, np.float64)
    if values.dtype.kind in "iumM" and values.ndim == 1:
        # Large integers would collide as floats, and small ones must match theirs.
        whole = values.astype(np.int64)
        lost = whole - whole.astype(np.float64).astype(np.int64)
        return _hash_numbers(whole[:, None]) + lost.astype(np.uint64)
    if values.dtype.kind in "biuf":
        return _hash_numbers(values.reshape(len(values), -1))
    cells = values.tolist()
    labels = {cell: as_label(cell) for cell in set(cells)}
    hashes = {
        cell: murmurhash3_32(label, 0, True) << 32 | murmurhash3_32(label, 1, True)
        for cell, label in labels.items()
    }
    return np.array([hashes[cell] for cell in cells], np.uint64)

"""Between what callers pass and what the native module takes."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from sluice import _native
from sluice.errors import InvalidArgument

Arrays = dict[str, npt.NDArray[Any]]
ArraysLike = Mapping[str, npt.ArrayLike]
PathLike = str | os.PathLike[str]


def as_bytes(name: str, item: object) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, bytes | bytearray):
        return bytes(item)
    raise InvalidArgument(
        f"tensor {name!r} holds a {type(item).__name__}; give numbers of one dtype, or strings"
    )


def to_native(arrays: ArraysLike) -> dict[str, Any]:
    """Numbers are copied only if they are not contiguous, aligned and in this machine's byte order."""
    if not isinstance(arrays, Mapping) or not all(isinstance(name, str) for name in arrays):
        raise InvalidArgument('give the tensors by name, as in {"x": array}')
    converted: dict[str, Any] = {}
    for name, value in arrays.items():
        first = value
        while isinstance(first, list | tuple) and first:
            first = first[0]
        # NumPy's own strings would drop the zeros at their ends.
        array = np.asarray(value, object if isinstance(first, str | bytes) else None)
        if array.dtype.kind in "OSUT":
            converted[name] = (array.shape, [as_bytes(name, item) for item in array.flat])
        elif array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
            converted[name] = array
        else:
            converted[name] = np.array(array, array.dtype.newbyteorder("="), order="C")
    return converted


def from_native(arrays: dict[str, Any]) -> Arrays:
    for name, value in arrays.items():
        if isinstance(value, tuple):
            shape, items = value
            arrays[name] = np.array(items, object).reshape(shape)
    return arrays


def read_tensors(path: PathLike) -> Arrays:
    """Reads a .npz file, a TVM params file, or the weights of a TVM module."""
    return from_native(_native.read_tensors(path))


def write_tensors(file: PathLike, arrays: ArraysLike) -> None:
    """Writes .npz if the file is named so, and otherwise TVM params."""
    _native.write_tensors(file, to_native(arrays))

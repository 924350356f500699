"""A model's inputs, from `NAME=FILE.npy` words or made up."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.runtime.arrays import Host

OPEN_SIZE = 32  # Most convolutional networks need a multiple of this.


def named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} must be a name and a size, such as batch=8")
    return name, int(size)


def load(words: Sequence[str], inputs: Sequence[Any]) -> dict[str, Host]:
    """`inputs` are those that the model declares."""
    names = [declared.name for declared in inputs]
    feed: dict[str, Host] = {}
    for word in words:
        # Both a name and a path may hold "=", so the model's names decide where to split.
        matches = [name for name in names if word.startswith(f"{name}=")]
        if not matches:
            example = f": write {names[0]}={word}" if len(names) == 1 and "=" not in word else ""
            raise ValueError(
                f"{word!r} must be NAME=FILE.npy, and the model's inputs are {', '.join(names)}"
                f"{example}"
            )
        name = max(matches, key=len)
        if name in feed:
            raise ValueError(f"input {name!r} is given twice")
        feed[name] = _read(name, word[len(name) + 1 :])
    return feed


def _read(name: str, path: str) -> Host:
    try:
        with open(path, "rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise ValueError(f"input {name!r}: cannot read {path!r}: {error.strerror}") from None
    except ValueError as error:
        # NumPy's complaint about another format only shows some bytes.
        reason = "" if "magic string" in str(error) else f" ({error})"
        raise ValueError(
            f"input {name!r}: {path!r} is no .npy file of numbers{reason}: "
            "write the one array with numpy.save"
        ) from None


def check_size_names(chosen: Mapping[str, int], inputs: Sequence[Any]) -> None:
    """Raises if `--size` names something that is not an open size of these inputs."""
    open_sizes = {
        size for declared in inputs for size in declared.shape or () if isinstance(size, str)
    }
    for name in sorted(chosen.keys() - open_sizes):
        known = ", ".join(sorted(open_sizes)) or "none"
        raise ValueError(f"--size names {name!r}, but the model's open sizes are: {known}")


def completed(
    given: Mapping[str, Host], inputs: Sequence[Any], chosen: Mapping[str, int]
) -> dict[str, Host]:
    """Adds seeded random inputs. An open size is that of a given array, or else as `chosen`."""
    check_size_names(chosen, inputs)
    shapes = {declared.name: declared.shape or () for declared in inputs}
    sizes = dict(chosen)
    for name, array in given.items():
        pairs = zip(shapes[name], array.shape, strict=False)  # The model reports a wrong rank.
        sizes.update({size: extent for size, extent in pairs if isinstance(size, str)})
    random, feed = np.random.default_rng(0), dict(given)
    for declared in inputs:
        if declared.name in given:
            continue
        if declared.shape is None:
            raise ValueError(
                f"input {declared.name!r} declares no shape, so it must be given "
                f"as {declared.name}=FILE.npy"
            )
        shape = [_extent(size, axis, sizes) for axis, size in enumerate(declared.shape)]
        feed[declared.name] = _random_array(random, declared, shape)
    return feed


def _extent(size: int | str | None, axis: int, sizes: dict[str, int]) -> int:
    default = 1 if axis == 0 else OPEN_SIZE
    if isinstance(size, str):
        return sizes.setdefault(size, default)
    return default if size is None else size


def _random_array(random: np.random.Generator, declared: Any, shape: list[int]) -> Host:
    dtype = np.dtype(getattr(declared.dtype, "numpy", declared.dtype))
    if "mask" in declared.name.lower():
        return np.ones(shape, dtype)
    if getattr(declared, "quantization", None):
        return random.integers(
            np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True
        )
    if dtype.kind in "biu":
        # Integers are usually indices, and these two are inside almost any table.
        return np.asarray(random.integers(0, 2, shape), dtype)
    return np.asarray(random.standard_normal(shape), dtype)

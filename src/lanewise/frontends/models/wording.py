"""Phrases that the error messages about models share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lanewise.frontends.models.source import Port


def type_text(value: object) -> str:
    """Such as "a dict", "an int" or "None"."""
    if value is None:
        return "None"
    name = type(value).__name__
    if name == "ndarray":
        return "an array"
    return f"an {name}" if name[0].lower() in "aeiou" else f"a {name}"


def shape_text(shape: Sequence[int | str | None] | None) -> str:
    """Such as "(batch, ?, 3)", where the second size is open and has no name."""
    if shape is None:
        return "of any shape"
    sizes = ["?" if size is None else str(size) for size in shape]
    return f"({', '.join(sizes)})"


def port_text(port: Port) -> str:
    """Such as "image: float32 (batch, 3, 224, 224)"."""
    return f"{port.name}: {port.dtype} {shape_text(port.shape)}"


def suggestion(name: object, choices: Iterable[str]) -> str:
    """A sentence to append that offers the closest choice. It is empty if none is close."""
    import difflib

    closest = difflib.get_close_matches(str(name), list(choices), n=1)
    return f". Did you mean {closest[0]!r}?" if closest else ""

"""The calling convention: a function's arguments come as one array of 64-bit words.

A buffer is its address, an integer is extended, and a float is the bits of a float64.
"""

from collections.abc import Sequence

from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.memory import Buffer, address, load
from lanewise.ir.statements import Attach, Block, Function, Let
from lanewise.kernel.arrays import allocate


def pack_arguments(function: Function) -> Function:
    words = Buffer("arguments", INDEX)
    return Function(function.name, (words,), unpack(function.parameters, words) + function.body)


def _as_word(name: Expr | Buffer) -> Expr:
    if isinstance(name, Buffer):
        return address(name)
    return name.astype(DType.float64).view(INDEX) if name.dtype.is_float else name.astype(INDEX)


def pack(values: Sequence[Expr | Buffer], name: str = "words") -> Expr:
    """Emit an array of their words, and give its address."""
    words = allocate(INDEX, len(values), name)
    for position, value in enumerate(values):
        words[position] = _as_word(value)
    return address(words.buffer)


def unpack(names: Sequence[Var | Buffer], words: Buffer) -> Block:
    def define(name: Var | Buffer, word: Expr) -> Attach | Let:
        if isinstance(name, Buffer):
            return Attach(name, word)
        return Let(
            name, (word.view(DType.float64) if name.dtype.is_float else word).astype(name.dtype)
        )

    return tuple(define(name, load(words, position)) for position, name in enumerate(names))

"""Tensor intrinsics for tests."""

import functools
import operator

from lanewise import kernel as k
from lanewise import te


def declared_product(dtype, rows, columns, depth):
    a, b = te.placeholder((rows, depth), dtype, "a"), te.placeholder((depth, columns), dtype, "b")
    r = te.reduce_axis((0, depth), "r")
    return te.compute((rows, columns), lambda i, j: te.sum(a[i, r] * b[r, j], r), "c")


@functools.cache
def product(dtype, rows, columns, depth, *, resets=True, updates=True):
    """A register tile of a matrix product."""
    lanes = k.chunk(0, columns)
    out = k.array(dtype, rows, columns)
    types = {"a": k.array(dtype, rows, depth), "b": k.array(dtype, depth, columns), "c": out}

    @k.define(c=out)
    def reset(c):
        for row in range(rows):
            c[row, lanes] = 0

    @k.define(**types)
    def update(a, b, c):
        totals = [k.Variable(c[row, lanes], "tile_total") for row in range(rows)]
        for step in k.loop(depth):
            for row, total in enumerate(totals):
                total.set(total.get() + a[row, step] * b[step, lanes])
        for row, total in enumerate(totals):
            c[row, lanes] = total.get()

    @k.define(**types)
    def body(a, b, c):
        reset(c)
        update(a, b, c)

    kernels = body, reset if resets else None, update if updates else None
    return te.decl_tensor_intrin(declared_product(dtype, rows, columns, depth).op, kernels, "gemm")


def elementwise(dtype, function, arity):
    """A function of rows of any length, in the target's vectors."""
    n = te.var("n")
    inputs = [te.placeholder((n,), dtype, f"x{number}") for number in range(arity)]

    def kernel(ins, outs):
        for chunk in k.vector_loop(outs[0].shape[0], lanes=k.lanes(dtype)):
            outs[0][chunk] = function(*(tile[chunk] for tile in ins))

    declared = te.compute((n,), lambda i: function(*(row[i] for row in inputs)).astype(dtype))
    return te.decl_tensor_intrin(declared.op, kernel, "elementwise")


def fold(dtype, reducer, combine):
    """A reduction of one row of any length, which can only update its total."""
    n = te.var("n")
    row, r = te.placeholder((n,), dtype, "row"), te.reduce_axis((0, n))

    def update(ins, outs):
        for step in k.loop(ins[0].shape[0]):
            outs[0][()] = combine(outs[0][()], ins[0][step])

    declared = te.compute((), lambda: reducer(row[r], r))
    return te.decl_tensor_intrin(declared.op, (None, None, update), "fold")


@functools.cache
def assorted(dtype, reduces):
    if reduces:
        pairs = (te.sum, operator.add), (te.max, k.maximum), (te.min, k.minimum)
        return [fold(dtype, *pair) for pair in pairs]
    return [elementwise(dtype, lambda x: x, 1), elementwise(dtype, operator.sub, 2)]

"""Random NumPy programs, with views, assignments and aliases, as Python source.

A statement is kept only if NumPy runs it on every set of arguments and all values stay small
multiples of 1/16. Such arithmetic is exact in any order, so results can be compared bit for bit.
Only the last statement may round.
"""

import random
import re
import warnings
from typing import NamedTuple

import numpy as np
import scipy.special

import lanewise as lw

DTYPES = ["?", "i1", "u1", "i4", "i8", "f4", "f4", "f4", "f8", "f8", "c8"]

# In a template, x, y and z are variables, A and B are axes of x, and N is a small number.
UFUNCS = """add subtract multiply maximum minimum less greater_equal equal not_equal logical_and
logical_xor bitwise_or floor_divide remainder copysign fmax"""
UNARY = "abs negative sign square floor rint logical_not isnan conj"
FOLDS = "sum max min any all argmax argmin cumsum ptp count_nonzero"
ELEMENTWISE = [
    *(f"np.{name}(x, y)" for name in UFUNCS.split()),
    *(f"np.{name}(x)" for name in UNARY.split()),
    "x + y", "x - N", "x * y", "N * x", "x / 4", "x ** 2", "-x", "x > N", "x // 2", "x % 3",
    "x << 1", "x + 0.5", "~x", "np.where(x > 0, y, z)", "np.where(x, N, y)", "np.clip(x, -1, N)",
    "x.round()", "x.astype('f4')", "x.astype('i4')", "x.astype('f8', order='C')", "x.astype(bool)",
    "x.copy()", "np.copy(x)", "np.nan_to_num(x)", "np.divmod(x, 3)[N % 2]", "np.add.outer(x, y)",
    "x * 1j",
]  # fmt: skip
VIEWS = [
    "x.T", "x.mT", "x[::-1]", "x[1:]", "x[..., ::2]", "x[..., 1:-1]", "x[N]", "x[:, -1]",
    "x[None]", "x[..., None]", "x[N:, ::-2]", "x[..., 0, :]", "x.reshape(-1)",
    "x.reshape(-1, x.shape[A])", "x.reshape(x.shape[::-1])", "x.reshape(2, -1)",
    "x.reshape(-1, order='F')", "x.ravel()", "np.moveaxis(x, A, B)", "x.swapaxes(A, B)",
    "np.flip(x, A)", "np.expand_dims(x, A)", "x.squeeze()", "np.broadcast_to(x, (2, *x.shape))",
    "np.diagonal(x, N - 1)", "np.array_split(x, 2, A)[N % 2]",
    "np.lib.stride_tricks.sliding_window_view(x, 2, A)", "x.real", "x.imag", "np.asarray(x)",
    "np.atleast_2d(x)", "x[np.argmax(y) % len(x)]", "np.einsum('i...->...i', x)",
    "np.unstack(x)[0]",
]  # fmt: skip
COPIES = [
    "x.flatten()", "np.ascontiguousarray(x)", "np.concatenate([x, y], A)",
    "np.concatenate([x, x[:1], y])", "np.stack([x, y], A)", "np.hstack([x, y])",
    "np.vstack([x, y])", "np.append(x, y)", "np.array([x, y])", "np.roll(x, N, A)",
    "np.roll(x, -N)", "np.tile(x, (N, 1))", "np.repeat(x, 2, A)", "np.pad(x, 1)",
    "np.pad(x, (N, 1), 'edge')", "np.pad(x, (1, N), 'reflect')", "np.pad(x, N, 'wrap')",
    "np.pad(x, (N, 0), 'symmetric')", "np.pad(x, (0, 2), constant_values=N)", "np.diff(x, axis=A)",
    "np.triu(x)", "np.tril(x, -1)", "np.diag(x)", "np.meshgrid(x, y)[N % 2]", "np.fft.fftshift(x)",
    "x[[0, -1]]", "x[..., [1, 0, 1]]", "x[y.astype(int) % len(x)]", "x[[0, 1], ..., [1, 0]]",
    "x[:, np.arange(x.shape[1])[::-1]]", "np.take(x, y.astype(int) % x.shape[A], A)",
    "np.take_along_axis(x, np.argsort(x, A, kind='stable'), A)", "x[np.arange(len(x)) % 2 == 0]",
    "np.zeros(x.shape, y.dtype)", "np.ones_like(x)", "np.full_like(x, N)", "np.arange(x.shape[A])",
    "np.eye(len(x), dtype='f4')", "np.full((2, len(x)), N)", "np.linspace(0, 2, 5)",
]  # fmt: skip
REDUCTIONS = [
    *(f"np.{name}(x, A)" for name in FOLDS.split()),
    *(f"x.{name}()" for name in ["sum", "max", "any", "argmin", "cumsum"]),
    "x.sum(A, keepdims=True)", "x.max(A, keepdims=True)", "x.sum((A, B))", "np.sign(x).prod(A)",
    "np.sign(x).cumprod(A)", "x.sum(A, where=x > 0)", "np.maximum.accumulate(x, A)", "np.trace(x)",
    "x - x.max(A, keepdims=True)", "np.sort(x, A)", "np.argsort(x, A, kind='stable')",
    "np.median(x, A)", "np.quantile(x, 0.25, A)", "np.partition(x, 1, A).take(1, A)",
    "np.searchsorted(np.sort(x.ravel()), y)", "x @ y", "x @ y.T", "x.T @ x", "np.dot(x, y)",
    "np.outer(x, y)", "np.tensordot(x, x, (A, A))", "np.einsum('...i,...i->...', x, y)",
    "np.einsum('ij,kj->ki', x, y)", "np.vecdot(x, y)", "np.linalg.norm(x, 1, A)",
]  # fmt: skip
CHANGES = [
    "x += y", "x -= N", "x *= 2", "x[...] = y", "x[0] = N", "x[1:] = x[:-1]", "x[::-1] += x",
    "x[..., 1:-1] += x[..., 2:] - x[..., :-2]", "x[:, 0] = y", "x[N] = y[0]", "x[..., ::2] = 1",
    "x[x > 1] = 0", "x[[1, 0]] = x[:2]", "x[[0, 0]] += 1", "x[np.argmin(y) % len(x)] -= 1",
    "x[np.arange(len(x))[::-1]] = y", "np.add(y, 1, out=x)",
    "np.multiply(x, y, out=x, where=y > 0)", "np.copyto(x, y)", "x.fill(N)", "x.real.sort(A)",
    "x.T[0] += 1", "x.reshape(-1)[N] = 5",
    # NumPy lets `at` change a read-only array, so an assignment first rules that out.
    "x[0] = x[0]; np.add.at(x[:], [0, -1, 0], x.flatten()[0])",
    "np.sum(y.astype(x.dtype), 0, out=x)", "x.real[...] = y",
    "x[0, 0], x[-1, -1] = x[-1, -1], x[0, 0]",
]  # fmt: skip
BREAKS = [
    "x + 1 if y.sum() > 2 else x * 2",
    "x[x > 0]",
    "x + np.abs(y).max().item()",
    "np.unique(x)",
]
ENDINGS = [
    "x", "x", "np.tanh(x * 0.25) + np.exp(x * -0.01)", "x.mean(A)", "np.var(x, A)", "x.std()",
    "np.arctan(x) * np.sin(x)", "np.linalg.norm(x)", "lw.softmax(x, A)", "lw.logsumexp(x, A)",
    "np.fft.rfft(x, axis=A)", "np.fft.ifft2(x)", "special.erf(x * np.float32(0.25))",
    "(x - x.mean(A, keepdims=True)) / np.sqrt(x.var(A, keepdims=True) + 1)",
]  # fmt: skip


class Program(NamedTuple):
    source: str
    mode: str  # "sealed", "unsealed", "breaks" or "both".
    cases: list  # Each is a function that makes fresh arguments, and the closed-over array.

    def function(self):
        names = {"np": np, "lw": lw, "special": scipy.special, "w": None, "log": []}
        exec(compile(self.source, "<random program>", "exec"), names)
        return names["function"]


def _cases(seed, chooser, on_device):
    shape = [chooser.choice([1, 2, 3, 4, 6, 9, 21]) for _ in range(chooser.choice([1, 2, 2, 2, 3]))]
    if chooser.random() < 0.04:
        shape[-1] = 9000 // int(np.prod(shape[:-1])) + 1  # Too large for a snapshot.
    dtypes = [chooser.choice(DTYPES) for _ in range(3)]
    order, relation = chooser.choice("CCF"), chooser.choice(["apart"] * 6 + ["same", "view", "row"])
    order = "C" if on_device else order  # That is how `to_device` lays an array out.
    grown = list(shape)
    grown[chooser.randrange(len(shape))] += chooser.choice([1, 4, 13])

    def maker(number, sizes):
        def make():
            values = np.random.default_rng([seed, number])
            a, b, w = (values.integers(-4, 5, sizes).astype(dtype, order) for dtype in dtypes)
            b = {"same": a, "view": a[::-1], "row": b[0, ...]}.get(relation, b)
            return a, b.copy() if on_device else b, w

        return make

    cases = [maker(0, shape), maker(1, shape)]
    return [*cases, maker(2, grown)] if chooser.random() < 0.25 else cases


def _is_exact(value):
    array = np.asarray(value)
    if array.size > 40_000 or array.ndim > 5:
        return False
    if array.dtype == np.float16 or array.dtype.kind not in "biufc":
        return False
    return bool((abs(array * 1.0) <= 512).all() and (array * 16.0 == np.round(array * 16.0)).all())


def _runs(lines, cases, is_ending):
    """Every variable, as NumPy leaves it for the first case. None if the last line will not do."""
    first = None
    for make in cases:
        names = dict(zip(("a", "b", "w"), make(), strict=True))
        try:
            with warnings.catch_warnings(action="error"):
                exec("\n".join(lines), {"np": np, "lw": lw, "special": scipy.special}, names)
        except (Warning, ValueError, TypeError, IndexError, AttributeError, ArithmeticError):
            return None
        checked = list(names.values())[: -1 if is_ending else None]
        if not all(isinstance(value, np.ndarray | np.generic) for value in names.values()):
            return None
        if not all(map(_is_exact, checked)) or np.asarray(list(names.values())[-1]).dtype == "f2":
            return None
        first = first or names
    return first


def _filled(template, chooser, names):
    recent = list(names)
    x, y, z = (
        recent[-1] if chooser.random() < odds else chooser.choice(recent) for odds in (0.5, 0.2, 0)
    )
    rank = max(np.ndim(names[x]), 1)
    parts = {"x": x, "y": y, "z": z, "N": chooser.randrange(4)}
    parts |= {axis: chooser.randrange(-rank, rank) for axis in "AB"}
    return re.sub(r"(?<![\w'])[xyzABN](?![\w'])", lambda match: str(parts[match[0]]), template)


def _needs_numpy(line, names):
    """Kernels lack a few functions of complex numbers, and NumPy cannot run on a device."""
    is_complex = any(np.iscomplexobj(names.get(name, 0)) for name in re.findall(r"\w+", line))
    return is_complex and re.search("sort|partition|max|min|ptp|median|quan|nan_|erf", line)


def random_program(seed, on_device=False):
    chooser = random.Random(seed)
    cases = _cases(seed, chooser, on_device)
    modes = ["sealed"] * 5 + ["unsealed"] * 2
    mode = chooser.choice(modes if on_device else [*modes, "breaks", "both"])
    groups = [ELEMENTWISE] * 2 + [VIEWS] * 3 + [COPIES, REDUCTIONS] + [CHANGES] * 2
    groups += [BREAKS] * (mode in ("breaks", "both"))
    lines, names = [], dict(zip(("a", "b", "w"), cases[0](), strict=True))
    if on_device:  # A closed-over array stays on the host, where a device cannot change it.
        del names["w"]
    for group in [*(chooser.choice(groups) for _ in range(chooser.randint(2, 8))), ENDINGS]:
        for _ in range(12):
            line = _filled(chooser.choice(group), chooser, names)
            line = line if group is CHANGES else f"v{len(lines)} = {line}"
            if on_device and _needs_numpy(line, names):
                continue
            if found := _runs([*lines, line], cases, group is ENDINGS):
                lines.append(line)
                names = {name: found[name] for name in found if name != "w" or not on_device}
                break
    returned = [list(names)[-1], *chooser.sample(list(names), chooser.randint(0, 2))]
    if on_device and re.search(r"array\(|np\.(zeros|arange|eye|full|linspace)\(", "".join(lines)):
        mode = "sealed"  # Unsealed, these would be NumPy's own, and on the host.
    effect = ["log.append(1)"] if mode in ("unsealed", "both") else []
    body = [*effect, *lines, f"return {', '.join(returned)},"]
    # An assignment to the name would make it a local, so the closed-over array gets another.
    renamed = [re.sub(r"\bw\b", "shared", line) for line in body]
    return Program("\n    ".join(["def function(a, b):", "shared = w", *renamed]), mode, cases)

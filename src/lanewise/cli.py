"""The `lanewise` command."""

from __future__ import annotations

import argparse
import json
import platform
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version

import numpy as np

from lanewise.api.explain import explain
from lanewise.api.fourier import fft, ifft, irfft, rfft
from lanewise.api.ordering import argsort, sort, topk
from lanewise.api.softmax import log_softmax, logsumexp, softmax
from lanewise.ir.dtypes import DType
from lanewise.ir.errors import Error
from lanewise.ops.quantization import Quantization
from lanewise.runtime.artifacts import disk_cache
from lanewise.runtime.cores import checked_threads
from lanewise.runtime.devices import devices
from lanewise.runtime.host import host_target, runnable_targets
from lanewise.runtime.threads import get_num_threads

_OPERATORS: dict[str, Callable[..., object]] = {
    each.__name__: each
    for each in (softmax, log_softmax, logsumexp, sort, argsort, topk, fft, ifft, rfft, irfft)
}


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        print(options.command(options))
    except (Error, ValueError, TypeError, MemoryError, ModuleNotFoundError, OSError) as error:
        print(f"lanewise: {error}", file=sys.stderr)
        return 2
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("lanewise", description="A tensor compiler and its operators.")
    parser.add_argument("--version", action="version", version=version("lanewise"))
    commands = parser.add_subparsers(required=True, metavar="command")

    info = commands.add_parser("info", help="show the target, threads and versions in use")
    info.set_defaults(command=_info)

    show = commands.add_parser(
        "show", help="show the plan, IR and assembly for an operator and shape"
    )
    show.add_argument("operator", choices=_OPERATORS)
    show.add_argument("shape", type=_integers, help="such as 64,1000")
    dtypes = [*map(str, DType), "complex64", "complex128"]
    show.add_argument("--dtype", default="float32", choices=dtypes, metavar="DTYPE")
    show.add_argument("--axis", type=_integers, default=(-1,), help="one or several, such as 1,2")
    show.add_argument("-k", type=int, help="for topk")
    show.add_argument("--beta", type=float)
    show.add_argument("--scale", type=float, help="take the input as quantized, with this scale")
    show.add_argument("--only", choices=("plan", "ir", "assembly"))
    show.set_defaults(command=_show)

    cache = commands.add_parser("cache", help="show or clear the kernel cache")
    cache.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    cache.set_defaults(command=_cache)

    demo = commands.add_parser("demo", help="run and check each operator beside NumPy")
    demo.set_defaults(command=_demo)

    bench = commands.add_parser("bench", help="time the operators beside the installed peers")
    bench.add_argument("cases", nargs="*", help="a group, or part of a case's name")
    bench.add_argument("--threads", type=int, default=1, help="for each contender (default: 1)")
    bench.add_argument("--rounds", type=int, default=9, help="to take the median of (default: 9)")
    bench.add_argument("--json", action="store_true", help="print JSON in place of the table")
    bench.add_argument("--gpu", action="store_true", help="time the cases for an NVIDIA GPU")
    bench.add_argument(
        "--plot",
        metavar="FILE",
        nargs="?",
        const="speed.svg",
        help="also draw a chart (default: speed.svg)",
    )
    bench.set_defaults(command=_bench)
    return parser


def _integers(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.strip("()[] ").replace("x", " ").replace(",", " ").split()))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} must be integers, such as 64,1000") from None


def _info(options: argparse.Namespace) -> str:
    target = host_target()
    facts = {
        **{name: version(name) for name in ("lanewise", "numpy", "llvmlite")},
        "python": platform.python_version(),
        "target": f"{target.name}, with {8 * target.vector_bytes}-bit vectors",
        "can run": ", ".join(each.name for each in runnable_targets()),
        "devices": ", ".join(
            f"{each} {each.backend.target.llvm_cpu if each.backend else ''}".strip()
            for each in devices()
        ),
        "threads": get_num_threads(),
        "cache": disk_cache().folder,
    }
    return "\n".join(f"{name:10}{value}" for name, value in facts.items())


def _show(options: argparse.Namespace) -> str:
    keywords = {name: value for name in ("beta", "k") if (value := vars(options)[name]) is not None}
    if options.scale is not None:
        keywords["quantization"] = Quantization(options.scale, 0)
    x = np.empty(
        options.shape, options.dtype if "complex" in options.dtype else DType(options.dtype).numpy
    )
    axis = options.axis[0] if len(options.axis) == 1 else options.axis
    listing = explain(_OPERATORS[options.operator], x, axis=axis, **keywords)
    return str(getattr(listing, options.only) if options.only else listing)


def _cache(options: argparse.Namespace) -> str:
    cache = disk_cache()
    if options.action == "clear":
        cache.shrink(0)
    sizes = [status.st_size for status in cache.entries().values()]
    summary = (
        f"{cache.folder}: {len(sizes)} kernels, {sum(sizes) / 2**20:.1f} of {cache.limit >> 20} MiB"
    )
    if cache.folder.exists() and not cache.is_private():
        return f"{summary}\nIt is not used, since other users can write to it."
    return summary


def _demo(options: argparse.Namespace) -> str:
    from lanewise.bench.demo import demo

    return demo()


def _bench(options: argparse.Namespace) -> str:
    from lanewise.bench import report

    if options.rounds < 1:
        raise ValueError(f"--rounds is {options.rounds}, but must be at least 1")
    if options.gpu:
        if options.cases or options.json or options.plot:
            raise ValueError("--gpu prints a table of all its cases, and takes only --rounds")
        from lanewise.bench import gpu

        return gpu.report(options.rounds)
    cases, threads = report.select(options.cases), checked_threads(options.threads, "--threads")
    if options.plot:  # What it lacks is found before the long run.
        from lanewise.bench import chart

        chart.check(options.plot)
    results = report.run(cases, threads, options.rounds)
    if options.plot:
        chart.draw(results, options.plot)
    return json.dumps(results, indent=2) if options.json else report.text(results)

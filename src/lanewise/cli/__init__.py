"""The `lanewise` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from lanewise import __version__
from lanewise.api.models.files import MODEL_SUFFIXES
from lanewise.cli import benchmarks, demo, installation, models, operators
from lanewise.cli.feeds import OPEN_SIZE, named_size
from lanewise.ir.dtypes import DType
from lanewise.ir.errors import Error

_MISTAKES = (
    Error,
    ValueError,
    TypeError,
    IndexError,
    NotImplementedError,
    MemoryError,
    ModuleNotFoundError,
    OSError,
    argparse.ArgumentTypeError,
)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    try:
        print(options.command(options))
    except _MISTAKES as error:
        print(f"lanewise: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    return 0


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    words = sys.argv[1:] if arguments is None else arguments
    if not words:
        parser.exit(2, parser.format_help())
    if words[0].lower().endswith(MODEL_SUFFIXES):
        parser.error(f"a command comes before the model, as in: lanewise run {words[0]} --random")
    # argparse ends a list of positional words at the first option, and leaves the rest over.
    options, rest = parser.parse_known_args(arguments)
    if rest:
        if "words" not in options or any(word.startswith("-") for word in rest):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        options.words = [*options.words, *rest]
    return options


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("lanewise", description="A tensor compiler and its operators.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="command")

    info = commands.add_parser("info", help="show the target, threads and versions in use")
    info.set_defaults(command=installation.info)

    _define_run(commands.add_parser("run", help="run a model, and summarise or save its outputs"))
    _define_show(commands.add_parser("show", help="show the kernels of a model or an operator"))
    _define_compile(commands.add_parser("compile", help="save a model as code and packed weights"))
    _define_tune(commands.add_parser("tune", help="search for a model's fastest kernels here"))

    cache = commands.add_parser("cache", help="show or clear the kernel cache")
    cache.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    cache.set_defaults(command=installation.cache)

    _define_demo(commands.add_parser("demo", help="compile, check and time a model"))
    _define_bench(
        commands.add_parser("bench", help="time operators or models beside the installed peers")
    )
    return parser


_RANDOM_SIZE_HELP = (
    f"an open size of a model's random inputs (default: 1 on axis 0, else {OPEN_SIZE})"
)


def _define_size(command: argparse.ArgumentParser, help_text: str = _RANDOM_SIZE_HELP) -> None:
    command.add_argument(
        "--size",
        type=named_size,
        action="append",
        default=[],
        metavar="NAME=N",
        help=help_text,
    )


def _define_demo(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "words",
        nargs="*",
        default=[],
        metavar="MODEL",
        help="an .onnx or .tflite file (default: a built-in network), then any inputs as "
        "NAME=FILE.npy (default: random)",
    )
    _define_size(command)
    command.add_argument(
        "--operators", action="store_true", help="check and time each operator beside NumPy instead"
    )
    command.set_defaults(command=demo.demo)


def _define_tuning(command: argparse.ArgumentParser) -> None:
    command.add_argument("--tuning", metavar="FILE", help="use what `lanewise tune` wrote")


def _define_tune(tune: argparse.ArgumentParser) -> None:
    tune.add_argument("model", metavar="MODEL")
    tune.add_argument(
        "words", nargs="*", default=[], metavar="NAME=FILE.npy", help="an input (default: random)"
    )
    tune.add_argument("-o", "--output", metavar="FILE", help="(default: MODEL.tuning.json, here)")
    tune.add_argument("--seconds", type=float, default=60, help="(default: 60)")
    _define_size(tune)
    tune.add_argument(
        "--fixed", action="store_true", help="tune for `lanewise compile` with the same --size"
    )
    tune.set_defaults(command=models.tune)


def _define_run(run: argparse.ArgumentParser) -> None:
    run.add_argument("model", metavar="MODEL")
    run.add_argument("words", nargs="*", default=[], metavar="NAME=FILE.npy", help="an input")
    run.add_argument("-o", "--output", metavar="DIR", help="save each output there, as a .npy file")
    run.add_argument("--random", action="store_true", help="make up the inputs that are not given")
    _define_size(run)
    run.add_argument("--profile", action="store_true", help="also print each kernel's time")
    _define_tuning(run)
    run.set_defaults(command=models.run)


def _define_compile(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL")
    command.add_argument(
        "words",
        nargs="*",
        default=[],
        metavar="NAME=FILE.npy",
        help="the inputs of a call that needs a plan of its own, which is then saved too",
    )
    command.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")
    _define_size(command, "fix an open size (default: it stays open)")
    _define_tuning(command)
    command.set_defaults(command=models.compile)


def _define_show(show: argparse.ArgumentParser) -> None:
    show.add_argument(
        "subject",
        metavar="MODEL|OPERATOR",
        help=f"a model's file, or one of {', '.join(operators.OPERATORS)}",
    )
    show.add_argument(
        "words",
        nargs="*",
        default=[],
        metavar="NAME=FILE.npy|SHAPE",
        help="a model's inputs, which are otherwise random, or an operator's shape, as in 64,1000",
    )
    show.add_argument("--only", choices=("graph", "plan", "ir", "assembly"))
    _define_size(show)
    operator = show.add_argument_group("for an operator")
    dtypes = [*map(str, DType), "complex64", "complex128"]
    operator.add_argument("--dtype", choices=dtypes, metavar="DTYPE", help="(default: float32)")
    operator.add_argument("--axis", type=operators.integers, help="one or several, such as 1,2")
    operator.add_argument("-k", type=int, help="for topk")
    operator.add_argument("--beta", type=float)
    operator.add_argument("--scale", type=float, help="take the input as quantized, by this scale")
    _define_tuning(show)
    show.set_defaults(command=_show)


def _show(options: argparse.Namespace) -> str:
    if options.subject in operators.OPERATORS:
        return operators.show(options)
    if not models.is_model(options.subject):
        raise ValueError(
            f"{options.subject!r} is neither a model's file nor an operator; "
            f"the operators are {', '.join(operators.OPERATORS)}"
        )
    return models.show(options)


def _define_bench(bench: argparse.ArgumentParser) -> None:
    bench.add_argument(
        "words",
        nargs="*",
        metavar="WHAT",
        help="groups of operators, or parts of their cases' names; or `models`, then any of "
        "`float` (the default), `others` and models' names; or models' files, then any inputs "
        "as NAME=FILE.npy",
    )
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
    bench.add_argument(
        "--startup",
        action="store_true",
        help="for models: also measure a new process's time to its first answer, and its memory",
    )
    bench.add_argument(
        "--wide",
        action="store_true",
        help="every function, interface and dtype at random sizes, with the worst first; "
        "words then name functions, interfaces, dtypes, or tiny, middling and large",
    )
    bench.add_argument("--seed", type=int, help="for --wide (default: a fresh one)")
    _define_size(bench)
    bench.set_defaults(command=benchmarks.bench)

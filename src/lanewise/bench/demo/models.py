"""Compiles one model, checks its answer, times it, and says what was and was not checked."""

from __future__ import annotations

import shlex
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import onnx
from onnx.reference import ReferenceEvaluator

import lanewise
from lanewise.bench.demo.network import classifier
from lanewise.bench.models import engines
from lanewise.bench.models.accuracy import largest_error, tolerance
from lanewise.bench.models.inputs import Feed
from lanewise.bench.tables import milliseconds
from lanewise.bench.timing import medians, timer, wait_until_idle
from lanewise.ir.errors import Error
from lanewise.runtime.arrays import Host
from lanewise.runtime.host import host_target
from lanewise.runtime.threads import get_num_threads, set_num_threads
from lanewise.transforms.quantized import is_quantized
from lanewise.tuning.progress import progress

# Gives a compiled model some sets of inputs. The first that it accepts is used.
FeedMaker: TypeAlias = Callable[[Any], Iterable[Feed]]
Answers: TypeAlias = dict[str, Sequence[Host]]  # By the name of the engine that gave them.

_ROUNDS = 7
_MOST_LINES = 5  # In each list of inputs, outputs or kernels.
_TITLE_WIDTH, _TEXT_WIDTH = 10, 88


class _Peer(NamedTuple):
    """The engine that a format's users would otherwise run."""

    title: str
    package: str


_PEERS = {
    "onnxruntime": _Peer("ONNX Runtime", "onnxruntime"),
    "ai_edge_litert": _Peer("LiteRT", "ai-edge-litert"),
}


class _PeerRun(NamedTuple):
    title: str
    infer: engines.Inference | None = None
    answer: Sequence[Host] = ()
    excuse: str = ""  # Why there is no `infer`.


def built_in(make_feeds: FeedMaker) -> str:
    network = classifier()
    weights = sum(onnx.numpy_helper.to_array(tensor).size for tensor in network.graph.initializer)
    description = (
        f"A built-in residual image classifier: {len(network.graph.node)} ONNX nodes "
        f"and {weights / 1e6:.1f} million random weights"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "classifier.onnx"
        onnx.save(network, path)
        report = _report(path, description, make_feeds, ReferenceEvaluator(network))
    advice = "Try your own .onnx or .tflite file: `make demo MODEL=FILE`, or `lanewise demo FILE`."
    return f"{report}\n\n{advice}"


def from_file(path: Path, make_feeds: FeedMaker) -> str:
    # ONNX's evaluator loops in Python, and can take hours on a real model, so it is left out.
    return _report(path, str(path), make_feeds, None)


def _report(
    path: Path, description: str, make_feeds: FeedMaker, evaluator: ReferenceEvaluator | None
) -> str:
    start, cache_before = time.perf_counter(), lanewise.cache_info()
    with progress("compiling"):
        model = lanewise.compile(path)
        feed, results = _first_call(model, make_feeds(model))
    seconds, cache = time.perf_counter() - start, lanewise.cache_info()
    compilation = (
        f"{seconds:.2f} s from the file to the first answer, for {host_target().name}",
        f"Kernels: {cache.compiled - cache_before.compiled} compiled, "
        f"{cache.loaded - cache_before.loaded} loaded from the cache",
    )

    with progress("checking"):
        arrays = model.prepared([feed[port.name] for port in model.inputs])
        has_integers = is_quantized(model.binding_for(arrays).plan.graph)
        request = engines.EngineRequest(path, feed, list(results), threads=1)
        peer = _run_peer(request, list(results.values()), has_integers)
        answers: Answers = {}
        if evaluator:
            expected = evaluator.run(list(results), feed)
            answers["ONNX's reference evaluator, in NumPy"] = list(expected)
        excuse = peer.excuse
        if model.source.draws_random_numbers:
            excuse = "the model draws random numbers, so no two engines give the same one."
        elif peer.infer:
            answers[peer.title] = peer.answer
        checks = [
            _check(list(results.values()), title, answer, has_integers)
            for title, answer in answers.items()
        ]
        if checks:
            checks.append("That is for the inputs above, which are random unless you gave them.")
    with progress("timing"), _one_thread():
        times = _times(partial(model.run, feed), peer)
        kernels = _slowest_kernels(model.profile(**feed))

    sections: dict[str, Sequence[str]] = {
        "Model": _wrapped(description),
        "Inputs": _signatures(feed),
        "Outputs": _signatures(results),
        "Compile": compilation,
        "Check": checks or _wrapped(f"The answer was NOT checked: {excuse}"),
        "Time": times,
        "Profile": kernels,
    }
    return "\n\n".join(_section(title, lines) for title, lines in sections.items())


@contextmanager
def _one_thread() -> Iterator[None]:
    """With more threads, a small model's time mostly shows how busy the machine is."""
    threads_before = get_num_threads()
    set_num_threads(1)
    try:
        yield
    finally:
        set_num_threads(threads_before)


def _first_call(model: Any, feeds: Iterable[Feed]) -> tuple[Feed, dict[str, Host]]:
    refusals = []
    for feed in feeds:
        try:
            return feed, model.run(feed)
        except (ValueError, IndexError) as error:
            refusals.append(error)
    declared = _first_few([f"{port.name} {port.shape}" for port in model.inputs])
    raise Error(
        f"{refusals[0]}. The demo makes up the inputs that you do not give, and this model's are "
        f"{', '.join(declared)}. Pass real ones with `lanewise demo MODEL NAME=FILE.npy`, "
        "or set an open size with --size NAME=N"
    ) from refusals[0]


def _run_peer(request: engines.EngineRequest, ours: Sequence[Host], has_integers: bool) -> _PeerRun:
    module, prepare = next(iter(engines.peers_for(request.path).items()))
    title, package = _PEERS[module]
    if module not in engines.installed():
        command = shlex.join([sys.executable, "-m", "pip", "install", package])
        return _PeerRun(title, excuse=f"{title} is not installed. To add it:\n  {command}")
    try:
        infer = prepare(request)
        answer = infer()
        if has_integers and module == engines.REFERENCE:
            answer = engines.nearest_answer(request, answer, ours)
    except Exception as error:  # The peers' errors have no other base class in common.
        reason = textwrap.shorten(str(error) or type(error).__name__, 200)
        return _PeerRun(title, excuse=f"{title} cannot run this model: {reason}")
    return _PeerRun(title, infer, answer)


def _check(
    results: Sequence[Host], title: str, expected: Sequence[Host], has_integers: bool
) -> str:
    error = largest_error(results, expected)
    limit = tolerance(expected, is_quantized=has_integers)
    figures = f"relative error {error:.1e}, limit {limit:g}"
    if error > limit:
        raise Error(
            f"the answer differs from that of {title} ({figures}). Made-up inputs can cause "
            "that, so pass real ones as NAME=FILE.npy. If it still differs, report it as a bug"
        )
    return f"Agrees with {title} ({figures})"


def _times(ours: Callable[[], object], peer: _PeerRun) -> list[str]:
    calls = {"lanewise": ours}
    if peer.infer:
        calls[peer.title] = peer.infer
    # The threads of the earlier calls spin for a while, and would disturb the timing.
    times = medians({title: timer(call, wait_until_idle) for title, call in calls.items()}, _ROUNDS)
    lines = [f"One call on one thread, as the median of {_ROUNDS} rounds:"]
    lines += [f"{milliseconds(seconds):>8} ms  {title}" for title, seconds in times.items()]
    if not peer.infer:
        return lines + _wrapped(f"No other engine was timed: {peer.excuse}")
    ratio = times[peer.title] / times["lanewise"]
    if ratio >= 1:
        return [*lines, f"lanewise is {ratio:.2f} times as fast."]
    return [*lines, f"lanewise is slower: it takes {1 / ratio:.2f} times as long."]


def _slowest_kernels(profile: Any) -> list[str]:
    """Each kernel's share of the time, and the first of the nodes that were fused into it."""
    slowest = sorted(profile.kernels, key=lambda kernel: -kernel.seconds)[:_MOST_LINES]
    lines = [f"Kernels in a call: {len(profile.kernels)}. The slowest:"]
    for kernel in slowest:
        share = kernel.seconds / max(profile.seconds, 1e-9)
        line = f"{share:>8.0%}  {kernel.title:<12}  {''.join(kernel.nodes[:1])}"
        if len(kernel.nodes) > 1:
            line += f", and {len(kernel.nodes) - 1} more"
        lines.append(line if len(line) <= _TEXT_WIDTH else f"{line[: _TEXT_WIDTH - 3]}...")
    return lines


def _signatures(arrays: Mapping[str, Host]) -> list[str]:
    return _first_few([f"{name}: {array.dtype} {array.shape}" for name, array in arrays.items()])


def _first_few(lines: list[str]) -> list[str]:
    if len(lines) > _MOST_LINES:
        return [*lines[: _MOST_LINES - 1], f"and {len(lines) - _MOST_LINES + 1} more"]
    return lines or ["none"]


def _wrapped(text: str) -> list[str]:
    """Only the first line is wrapped. Any other is a command, which must stay whole."""
    prose, *commands = text.split("\n")
    wrapper = textwrap.TextWrapper(_TEXT_WIDTH, break_long_words=False, break_on_hyphens=False)
    return [*wrapper.wrap(prose), *commands]


def _section(title: str, lines: Sequence[str]) -> str:
    return title.ljust(_TITLE_WIDTH) + f"\n{' ' * _TITLE_WIDTH}".join(lines)

"""A function that was built as C or HLS source. A call runs it through the host's compiler."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lanewise.codegen.source.c import C99, Hls
from lanewise.codegen.targets import Target
from lanewise.driver import capsule, export, toolchain
from lanewise.driver.callee import Callee
from lanewise.driver.header import header
from lanewise.driver.runners import Native, Scalars
from lanewise.driver.signature import Signature
from lanewise.ir.caching import cached_attribute
from lanewise.ir.errors import ArgumentError
from lanewise.ir.expressions import Var
from lanewise.ir.memory import Buffer
from lanewise.ir.printer import function_text
from lanewise.ir.statements import Failure, Function
from lanewise.passes.pipeline import lower_for_c
from lanewise.runtime.artifacts import Artifact
from lanewise.runtime.entry import Span
from lanewise.runtime.host import runnable_targets
from lanewise.runtime.kernels import KERNEL_SYMBOL, counted


class _Language(NamedTuple):
    generator: type[C99]
    suffixes: tuple[str, ...]
    compiler_name: str  # For the -x option of the host's compiler.


_LANGUAGES = {"c": _Language(C99, ("c",), "c"), "hls": _Language(Hls, ("cpp", "cc"), "c++")}


class SourceText(NamedTuple):
    source: str
    header: str
    failures: tuple[Failure, ...]
    # Gives the source with an entry that takes its arguments as words, as lanewise's kernels do.
    runnable: Callable[[], str]


class SourceModule(Callee):
    def __init__(
        self,
        function: Function,
        signature: Signature,
        target: Target,
        text: SourceText | None = None,
    ) -> None:
        """By default the text is that of the one function."""
        super().__init__(function.name, signature, self)
        self.function, self.target = function, target
        self._symbol = export.symbol_of(function.name)
        language = _LANGUAGES[target.name]
        self._suffixes, self._language = language.suffixes, language.compiler_name
        self._text = text or _text_of(function, signature, target, language.generator())
        self._source, self._header = self._text.source, self._text.header

    def get_source(self, fmt: str = "") -> str:
        """The source, or "h" for its header, or "ir"."""
        toolchain.checked_format(fmt, ("", *self._suffixes, "h", "ir"))
        if fmt == "ir":
            return function_text(self.function)
        return self._header if fmt == "h" else self._source

    def save(self, file_name: str | os.PathLike[str], fmt: str = "") -> None:
        """Write the source, and beside it a header with the suffix .h. This needs no compiler."""
        path = Path(file_name)
        kind = toolchain.format_of(path, fmt, (*self._suffixes, "h"))
        if kind == "h":
            files = {path: self._header.encode()}
        else:
            header_path = toolchain.header_beside(path)
            files = {path: self._source.encode(), header_path: self._header.encode()}
        toolchain.write_files(files)

    def export_library(
        self,
        file_name: str | os.PathLike[str],
        fcompile: Callable[..., None] | None = None,
        **options: Any,
    ) -> None:
        """Write a shared library for this machine, and its header."""
        record = capsule.pack(
            self.entry_name, self.signature, runnable_targets()[0], self._artifact, sealed=True
        )
        array, listed = f"const uint8_t {self._symbol}_module[]", ",".join(map(str, record))
        text = f"{self._source}extern {array};\n{array} = {{{listed}}};\n"
        toolchain.write_library(
            Path(file_name), self._compiled(text), self._header, fcompile, options
        )

    def bind(self, spans: Sequence[Span], scalars: Scalars) -> Callable[..., int]:
        """HLS has static buffers, so its calls keep the GIL, and take turns."""
        return self._native.bind(spans, scalars, releases_gil=self.target.name == "c")

    @cached_attribute
    def _native(self) -> Native:
        return Native(self._artifact)

    @cached_attribute
    def _artifact(self) -> Artifact:
        text = self._text.runnable()
        compiled = counted(text, runnable_targets()[0], lambda: Artifact(self._compiled(text), ()))
        return compiled._replace(failures=self._text.failures)

    def _compiled(self, text: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            source, code = Path(folder, "source"), Path(folder, "code.o")
            source.write_text(text)
            options = ["-c", "-O2", "-fPIC", "-ffp-contract=off", "-fno-exceptions", "-x"]
            toolchain.run_compiler(
                [*options, self._language, source, "-o", code], "to run C source"
            )
            return code.read_bytes()


def _text_of(
    function: Function, signature: Signature, target: Target, generator: C99
) -> SourceText:
    symbol, parameters = export.symbol_of(function.name), (*signature.parameters, *signature.sizes)
    body = (*export.size_checks(signature), *function.body)
    source = generator.whole(lower_for_c(Function(symbol, parameters, body)))
    places = {name: place for place, name in enumerate((*signature.buffers, *signature.scalars))}

    def argument(name: Var | Buffer) -> str:
        kind, word = generator.type(name.dtype), f"words[{places[name]}]"
        if isinstance(name, Buffer):
            return f"({kind} *)(intptr_t){word}.whole"
        if name.dtype.is_half:
            raise ArgumentError(f"{name.name!r} is a {name.dtype} scalar, which C cannot take")
        return f"({kind}){word}.{'real' if name.dtype.is_float else 'whole'}"

    def runnable() -> str:
        return (
            f"{source}typedef union {{ int64_t whole; double real; }} word;\n"
            f"{generator.linkage}int64_t {KERNEL_SYMBOL}(word *words) {{\n"
            f"  return {symbol}({', '.join(map(argument, parameters))});\n}}\n"
        )

    failures = tuple(generator.failures)
    return SourceText(source, header(symbol, signature, target, failures), failures, runnable)

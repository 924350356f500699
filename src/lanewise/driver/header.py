"""The C header of an exported library. Users' names reach it only as plain or escaped text."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.codegen.source.c import C99
from lanewise.codegen.targets import Target
from lanewise.driver.signature import Signature
from lanewise.ir.expressions import Var
from lanewise.ir.memory import Buffer
from lanewise.ir.notation import identifier
from lanewise.ir.statements import Failure

_TEMPLATE = """\
/* Made by lanewise for {target}.{needs} */
#ifndef {symbol}_H
#define {symbol}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* Arrays are row-major, with no gaps. One that is written must not overlap another.
 * The result is 0, or a status for {symbol}_error.{notes} */
{declarations}
static inline const char *{symbol}_error(int64_t status) {{
    switch (status) {{
    case 0: return "success";
{cases}    default: return "unknown status";
    }}
}}

#ifdef __cplusplus
}}
#endif
#endif
"""
_PARALLEL = """\
#ifndef LANEWISE_TYPES
#define LANEWISE_TYPES
typedef int64_t (*lanewise_task)(void *closure, int64_t begin, int64_t end);
/* Must call task on ranges that cover [0, extent) once, on any threads, and then return 0, or any
 * other result that a task gave. It would all take about `nanoseconds` on one thread.
 * A task may call it too. */
typedef int64_t (*lanewise_parallel_for)(lanewise_task task, void *closure, int64_t extent,
                                         int64_t nanoseconds);
#endif

/* The same, sharing the work through the caller's threads. */
"""


def header(
    symbol: str,
    signature: Signature,
    target: Target,
    failures: Sequence[Failure],
    notes: Sequence[str] = (),
    others: Sequence[str] = (),
) -> str:
    """`notes` are sentences about the function, and `others` are declarations that follow it."""
    parameters = (*signature.parameters, *signature.sizes)
    declarations = [declaration(symbol, parameters, signature)]
    if not target.is_source:
        with_pool = (*parameters, "lanewise_parallel_for")
        declarations.append(_PARALLEL + declaration(f"{symbol}_parallel", with_pool, signature))
    cases = (
        f"    case {status}: return {_string(failure.message)};\n"
        for status, failure in enumerate(failures, 1)
    )
    return _TEMPLATE.format(
        symbol=symbol,
        target=target.name,
        needs=f" The CPU must have {', '.join(target.features)}." if target.features else "",
        notes="".join(f"\n * {note}" for note in notes),
        declarations="\n".join([*declarations, *others]),
        cases="".join(cases),
    )


def declaration(name: str, parameters: Sequence[Var | Buffer | str], signature: Signature) -> str:
    """A parameter that is a string is already C."""
    listed = ",".join(_parameter(parameter, signature) for parameter in parameters)
    return f"int64_t {name}({listed or 'void'});\n"


def _parameter(parameter: Var | Buffer | str, signature: Signature) -> str:
    """The name is in a comment, where it cannot meet a keyword or a macro."""
    if isinstance(parameter, str):
        return f"\n    {parameter}"
    name, kind = identifier(parameter.name), C99().type(parameter.dtype)
    if isinstance(parameter, Var):
        return f"\n    {kind} /* {name} */"
    shape = ", ".join(map(repr, parameter.shape or ()))
    qualifier = "" if parameter in signature.written else "const "
    return f"\n    {qualifier}{kind} * /* {name}: {parameter.dtype}[{shape}] */"


def _string(text: str) -> str:
    plain = set(range(32, 127)) - set(b'"\\?')
    data = text.encode(errors="replace")[:1000]
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in data) + '"'

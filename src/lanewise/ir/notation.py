"""Expressions as text that reads like Python. `printer.py` adds the statements."""

from __future__ import annotations

import re
from collections import ChainMap, Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.ir.nodes import ExprFields, constant_lanes, postorder
from lanewise.ir.operations import OPERATIONS

# Python's binary operators, from the loosest to the tightest.
_LEVELS = ("== != < <=", "|", "^", "&", "<< >>", "+ -", "* / // %")
_PRECEDENCE = {symbol: level for level, row in enumerate(_LEVELS) for symbol in row.split()}
_PREFIX, _ATOM = len(_LEVELS), len(_LEVELS) + 1
# Longer expressions get a name, sooner if they are used twice. Written out in full, a DAG
# could be exponentially long.
_LONGEST_SHARED, _LONGEST = 40, 160


def identifier(name: str) -> str:
    """Any text as a plain name, safe in every generated language."""
    plain = re.sub(r"[^A-Za-z0-9_]", "_", name)[:64]
    return plain if plain[:1].isalpha() else f"v{plain}"


def expression_text(node: ExprFields) -> str:
    """One line, which starts by defining any long parts: `t = ...; t * t`."""
    printer = ExpressionPrinter([node])
    text = printer.text(node)
    return "; ".join([*printer.lines, text])


class _Printed(NamedTuple):
    text: str
    precedence: int = _ATOM  # That of its outermost operator.


class ExpressionPrinter:
    """Gives the text of expressions, and adds a line to `lines` for each part that it names."""

    def __init__(self, roots: Sequence[ExprFields]) -> None:
        self.uses = Counter(roots)
        self.uses.update(operand for node in postorder(roots) for operand in node.operands)
        self.names: dict[object, str] = {}
        self.taken: set[str] = set()
        self.suffixes: Counter[str] = Counter()
        self.texts: ChainMap[ExprFields, _Printed] = ChainMap()  # A map for each open block.
        self.lines: list[str] = []
        self.depth = 0

    def name(self, named: Any) -> str:
        """The name of a variable or a buffer, with a suffix if another has taken it."""
        if named not in self.names:
            self.names[named] = self._unused_name(identifier(named.name))
        return self.names[named]

    def _unused_name(self, stem: str) -> str:
        name = stem
        while name in self.taken:
            self.suffixes[stem] += 1
            name = f"{stem}_{self.suffixes[stem]}"
        self.taken.add(name)
        return name

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def access(
        self, buffer: object, lanes: int, index: ExprFields, active: ExprFields | None = None
    ) -> str:
        """For example, `x[i :+ 8, first n]` is the first `n` of the 8 elements from `i` on."""
        span = f" :+ {lanes}" if lanes > index.lanes else ""
        limit = ""
        if active is not None:
            limit = f", {'first' if active.dtype.is_integer else 'if'} {self.text(active)}"
        return f"{self.name(buffer)}[{self.text(index)}{span}{limit}]"

    def text(self, root: ExprFields, least_precedence: int = 0) -> str:
        """The text is in parentheses if it binds more loosely than `least_precedence`."""
        if root in self.texts:
            text, precedence = self.texts[root]
            return text if precedence >= least_precedence else f"({text})"
        nodes = list(postorder([root], self.texts))
        for node in nodes:
            printed = self._format(node)
            if self.uses[node] > 1:
                needs_name = len(printed.text) > _LONGEST_SHARED
            else:
                needs_name = len(printed.text) > _LONGEST and node is not root
            if needs_name:
                name = self._unused_name("t")
                self.line(f"{name} = {printed.text}")
                printed = _Printed(name)
            self.texts[node] = printed
        text = self.text(root, least_precedence)
        for node in nodes:
            if not node.pure:  # A later statement reads memory anew.
                self.texts.pop(node, None)
        return text

    def _format(self, node: ExprFields) -> _Printed:
        """One node, whose operands have been printed."""
        operands = node.operands
        symbol = OPERATIONS[node.op].symbol if node.op in OPERATIONS else ""
        if symbol and len(operands) == 1:
            return _Printed(symbol + self.text(operands[0], _ATOM), _PREFIX)
        if symbol:
            level = _PRECEDENCE[symbol]
            left = self.text(operands[0], max(level, 1))  # Python would chain two comparisons.
            return _Printed(f"{left} {symbol} {self.text(operands[1], level + 1)}", level)
        match node.op:
            case "variable":
                return _Printed(self.name(node))
            case "constant":
                return _Printed(str(constant_lanes(node)[0]))
            case "vector":
                return _Printed(f"[{', '.join(map(str, constant_lanes(node)))}]")
            case "load":
                return _Printed(self.access(node.detail, node.lanes, *operands))
            case "read":
                indices = ", ".join(map(self.text, operands[1:]))
                return _Printed(f"{identifier(node.detail.name)}[{indices}]")
            case "checked":
                return _Printed(self.text(operands[1]), 0)
            case "cast":
                return _Printed(f"{node.dtype}({self.text(operands[0])})")
            case "view":
                return _Printed(f"{self.text(operands[0], _ATOM)}.view({node.dtype})")
        return _Printed(f"{node.op}({', '.join(self._call_arguments(node))})")

    def _call_arguments(self, node: ExprFields) -> list[str]:
        arguments = [self.text(operand) for operand in node.operands]
        if node.op == "splat":
            arguments.append(str(node.lanes))
        elif node.op == "shuffle":
            first, last = node.detail[0], node.detail[-1]
            consecutive = node.detail == tuple(range(first, last + 1))
            arguments.append(f"{first}:{last + 1}" if consecutive else str(list(node.detail)))
        elif node.op == "address":
            arguments.append(self.name(node.detail))
        elif node.detail is not None:
            arguments.append(repr(node.detail))
        return arguments

"""The IR as text that reads like Python."""

from __future__ import annotations

import re
from collections import ChainMap, Counter

from lanewise.ir import statements as s
from lanewise.ir.expressions import Expr, Var, constant_lanes, is_constant
from lanewise.ir.memory import Buffer, access_of
from lanewise.ir.operations import OPERATIONS
from lanewise.ir.traversal import expressions_of, postorder, walk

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


def expression_text(node: Expr) -> str:
    printer = _Printer([node])
    text = printer.text(node)
    return "; ".join([*printer.lines, text])


def function_text(function: s.Function) -> str:
    printer = _Printer([node for each in walk(function.body) for node in expressions_of(each)])
    parameters = ", ".join(map(printer.declaration, function.parameters))
    printer.nest(f"def {identifier(function.name)}({parameters})", function.body)
    return "\n".join(printer.lines)


class _Printer:
    def __init__(self, roots: list[Expr]) -> None:
        self.uses = Counter(roots)
        self.uses.update(operand for node in postorder(roots) for operand in node.operands)
        self.names: dict[object, str] = {}
        self.taken: set[str] = set()
        self.suffixes: Counter[str] = Counter()
        self.texts: ChainMap[Expr, tuple[str, int]] = ChainMap()
        self.lines: list[str] = []
        self.depth = 0

    def name(self, named: Var | Buffer) -> str:
        if named not in self.names:
            stem = name = identifier(named.name)
            while name in self.taken:
                self.suffixes[stem] += 1
                name = f"{stem}_{self.suffixes[stem]}"
            self.taken.add(name)
            self.names[named] = name
        return self.names[named]

    def declaration(self, named: Var | Buffer) -> str:
        if isinstance(named, Var):
            return f"{self.name(named)}: {named.type}"
        shape = "..." if named.shape is None else ", ".join(map(self.text, named.shape))
        return f"{self.name(named)}: {named.dtype}[{shape}]"

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def nest(self, head: str, block: s.Block) -> None:
        self.line(f"{head}:")
        self.depth, self.texts = self.depth + 1, self.texts.new_child()
        for statement in block:
            self.statement(statement)
        if not block:
            self.line("pass")
        self.depth, self.texts = self.depth - 1, self.texts.parents

    def statement(self, statement: s.Statement) -> None:
        text, name = self.text, self.name
        match statement:
            case s.Let(var, value):
                self.line(f"{name(var) if var.pure else self.declaration(var)} = {text(value)}")
            case s.Assign(var, value):
                self.line(f"{name(var)} = {text(value)}")
            case s.Store(buffer, index, value, active):
                self.line(f"{self.access(buffer, index, value.lanes, active)} = {text(value)}")
            case s.Prefetch(buffer, index, write):
                self.line(f"prefetch({name(buffer)}[{text(index)}]{', write' * write})")
            case s.Allocate(buffer, size, scope):
                where = f", {scope!r}" if scope else ""
                self.line(f"{name(buffer)} = allocate({buffer.dtype}, {text(size)}{where})")
            case s.Attach(buffer, address):
                self.line(f"{name(buffer)} = attach({buffer.dtype}, {text(address)})")
            case s.For(var, begin, end, step, body, kind):
                bounds = [begin, end, step]
                if is_constant(step, 1):
                    bounds = [end] if is_constant(begin, 0) else [begin, end]
                how = {"serial": "range"}.get(kind, kind)
                self.nest(f"for {name(var)} in {how}({', '.join(map(text, bounds))})", body)
                self.taken.remove(self.names.pop(var))  # A later loop may have the same name.
            case s.While(condition, body):
                self.nest(f"while {text(condition)}", body)
            case s.If(condition, then, otherwise):
                self.nest(f"if {text(condition)}", then)
                if otherwise:
                    self.nest("else", otherwise)
            case s.Parallel(begin, end, extent, work, body):
                ranges = f"parallel({text(extent)}, nanoseconds={text(work)})"
                self.nest(f"for {name(begin)}, {name(end)} in {ranges}", body)
            case s.Grid(block, thread, extent, threads, body):
                self.nest(
                    f"for {name(block)}, {name(thread)} in grid({text(extent)}, {threads})", body
                )
            case s.Call(_, "barrier"):
                self.line("barrier()")
            case s.Routine(handle, parameters, body):
                self.nest(f"def {name(handle)}({', '.join(map(name, parameters))})", body)
            case s.Invoke(handle, arguments):
                self.line(f"{name(handle)}({', '.join(map(text, arguments))})")
            case s.Constants(buffer, data):
                self.line(f"{name(buffer)} = constants({buffer.dtype}, {len(data)} bytes)")
            case s.Check(condition, failure):
                self.line(f"check({text(condition)}, {failure.exception}({failure.message!r}))")
            case s.Call(result, callee, arguments):
                self.line(f"{name(result)} = {callee or 'call'}({', '.join(map(text, arguments))})")
            case s.Callback(callee, _, values):
                self.line(f"call_packed({', '.join([repr(callee), *map(text, values)])})")
            case s.Return(value):
                self.line(f"return {text(value)}")

    def access(self, buffer: Buffer, index: Expr, lanes: int, active: Expr | None) -> str:
        span = f" :+ {lanes}" if lanes > index.lanes else ""
        limit = ""
        if active is not None:
            limit = f", {'first' if active.dtype.is_integer else 'if'} {self.text(active)}"
        return f"{self.name(buffer)}[{self.text(index)}{span}{limit}]"

    def text(self, root: Expr, at_least: int = 0) -> str:
        if root in self.texts:
            text, precedence = self.texts[root]
            return text if precedence >= at_least else f"({text})"
        nodes = list(postorder([root], self.texts))
        for node in nodes:
            text, precedence = self.format(node)
            shared = self.uses[node] > 1
            if len(text) > (_LONGEST_SHARED if shared else _LONGEST) and (
                shared or node is not root
            ):
                name = self.name(Var("t"))
                self.line(f"{name} = {text}")
                text, precedence = name, _ATOM
            self.texts[node] = text, precedence
        text = self.text(root, at_least)
        for node in nodes:
            if not node.pure:  # A later statement reads memory anew.
                self.texts.pop(node, None)
        return text

    def format(self, node: Expr) -> tuple[str, int]:
        operands = node.operands
        if isinstance(node, Var):
            return self.name(node), _ATOM
        if node.op in OPERATIONS and (symbol := OPERATIONS[node.op].symbol):
            if len(operands) == 1:
                return symbol + self.text(operands[0], _ATOM), _PREFIX
            level = _PRECEDENCE[symbol]
            left = self.text(operands[0], max(level, 1))
            return f"{left} {symbol} {self.text(operands[1], level + 1)}", level
        match node.op:
            case "constant":
                return str(constant_lanes(node)[0]), _ATOM
            case "vector":
                return f"[{', '.join(map(str, constant_lanes(node)))}]", _ATOM
            case "load":
                index, active = access_of(node)
                return self.access(node.detail, index, node.lanes, active), _ATOM
            case "read":
                return (
                    f"{identifier(node.detail.name)}[{', '.join(map(self.text, operands[1:]))}]",
                    _ATOM,
                )
            case "checked":
                return self.text(operands[1]), 0
            case "cast":
                return f"{node.dtype}({self.text(operands[0])})", _ATOM
            case "view":
                return f"{self.text(operands[0], _ATOM)}.view({node.dtype})", _ATOM
        arguments = [self.text(operand) for operand in operands]
        if node.op == "splat":
            arguments.append(str(node.lanes))
        elif node.op == "shuffle":
            first, last = node.detail[0], node.detail[-1]
            consecutive = node.detail == tuple(range(first, last + 1))
            arguments.append(f"{first}:{last + 1}" if consecutive else str(list(node.detail)))
        elif node.detail is not None:
            named = isinstance(node.detail, Buffer)
            arguments.append(self.name(node.detail) if named else repr(node.detail))
        return f"{node.op}({', '.join(arguments)})", _ATOM

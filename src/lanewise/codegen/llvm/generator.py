"""Turns a lowered program into the text of an LLVM module."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lanewise.codegen.llvm import arm, x86
from lanewise.codegen.llvm.builder import (
    POINTER,
    VOID,
    WORD,
    Builder,
    LlvmValue,
    Type,
    constant_bytes,
    element_of,
    literal,
    type_of,
    uniform,
)
from lanewise.codegen.llvm.instructions import generic
from lanewise.codegen.targets import Target
from lanewise.ir import statements as s
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.memory import Buffer, access_of

# Without these, LLVM splits 512-bit vectors in two.
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
_INT = Type("i32")


def module_text(program: s.Program, target: Target) -> str:
    """Function names must be plain identifiers. No other name reaches the text."""
    data = {name: constant_bytes(content) for name, content in program.constants}
    return ModuleText(target).with_functions(program.functions).finished(data)


class ModuleText(NamedTuple):
    """The start of a module. Several modules can go on from one, which is then written once."""

    target: Target
    definitions: Mapping[str, str] = {}
    declarations: Mapping[str, str] = {}

    def with_functions(self, functions: Iterable[s.Function]) -> ModuleText:
        definitions, declarations = dict(self.definitions), dict(self.declarations)
        for function in functions:
            definitions[function.name] = Writer(self.target, declarations).function(function)
        return ModuleText(self.target, definitions, declarations)

    def finished(self, data: Mapping[str, str]) -> str:
        """`data` has the definitions of more symbols, in LLVM's own words."""
        others = {
            name: text for name, text in self.declarations.items() if name not in self.definitions
        }
        others |= {name: f"@{name} = {definition}" for name, definition in data.items()}
        attributes = f"attributes #0 = {{ {_ATTRIBUTES} }}\n"
        return "\n".join([*self.definitions.values(), *others.values(), attributes])


def _stored_type(dtype: DType, lanes: int = 1) -> Type:
    return Type("i8" if dtype is DType.bool else element_of(dtype), lanes)


class Writer(Builder):
    """Writes one function of lowered IR, statement by statement."""

    def function(self, function: s.Function) -> str:
        linkage = "" if function.exported else "internal "
        return self.definition(function, f"{linkage}i64", "#0", "i64 0")

    def definition(self, function: s.Function, kind: str, attributes: str, result: str) -> str:
        """`kind` is its linkage and return type, and `result` what it returns at its end."""
        self.architecture = x86 if self.target.architecture == "x86_64" else arm
        self.names: dict[Var | Buffer, LlvmValue] = {
            name: LlvmValue(
                type_of(name) if isinstance(name, Var) else POINTER, self.fresh("%argument")
            )
            for name in function.parameters
        }
        parameters = ", ".join(map(str, self.names.values()))
        head = f"define {kind} @{function.name}({parameters}) {attributes} {{"
        self.block(function.body)
        return "\n".join([head, "entry:", *self.slots, *self.lines, f"  ret {result}", "}\n"])

    def block(self, block: s.Block) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, statement: s.Statement) -> None:
        match statement:
            case s.Let(var, value) if var.pure:
                self.names[var] = self.expression(value)
            case s.Let(var, value) | s.Assign(var, value):
                if isinstance(statement, s.Let):
                    self.names[var] = self.slot(type_of(var))
                self.line(f"store {self.expression(value)}, {self.names[var]}")
            case s.Store():
                self.store(statement)
            case s.Prefetch(buffer, index, write, is_distant):
                locality, data_cache = 2 if is_distant else 3, 1
                hints = (uniform(_INT, hint) for hint in (int(write), locality, data_cache))
                self.call(VOID, "llvm.prefetch.p0", self.pointer(buffer, index), *hints)
            case s.Allocate(buffer, size):
                self.names[buffer] = self.slot(f"[{size.detail} x {_stored_type(buffer.dtype)}]")
            case s.Constants(buffer, data):
                name = f"constants.{len(self.declarations)}"
                self.declarations[name] = f"@{name} = private {constant_bytes(data)}, align 64"
                self.names[buffer] = LlvmValue(POINTER, f"@{name}")
            case s.Attach(buffer, address):
                self.names[buffer] = self.convert("inttoptr", self.expression(address), POINTER)
            case s.For():
                self.counted_loop(statement)
            case s.While(condition, body):
                inside, after = self.fresh("while"), self.fresh("done")
                self.branch(self.expression(condition), inside, after, inside)
                self.block(body)
                self.branch(self.expression(condition), inside, after, after)
            case s.If(condition, then, otherwise):
                yes, no, after = self.fresh("then"), self.fresh("else"), self.fresh("done")
                self.branch(self.expression(condition), yes, no, yes)
                for block, following in ((then, no), (otherwise, after)):
                    self.block(block)
                    self.line(f"br label %{after}")
                    self.label(following)
            case s.Call(result, callee, arguments):
                values = [self.expression(argument) for argument in arguments]
                self.names[result] = self.invoke(type_of(result), callee, values)
            case s.Return(value):
                self.line(f"ret {self.expression(value)}")
                self.label(self.fresh("unreachable"))
            case _:
                raise NotImplementedError(f"{type(statement).__name__} should have been lowered")

    def branch(self, condition: LlvmValue, if_true: str, if_false: str, following: str) -> None:
        """Ends the current basic block with a branch, and starts the one called `following`."""
        self.line(f"br {condition}, label %{if_true}, label %{if_false}")
        self.label(following)

    def counted_loop(self, loop: s.For) -> None:
        begin, end, step = map(self.expression, (loop.begin, loop.end, loop.step))
        counter, inside, after = self.slot(WORD), self.fresh("for"), self.fresh("done")
        self.line(f"store {begin}, {counter}")
        self.branch(self.binary("icmp slt", begin, end), inside, after, inside)
        self.names[loop.var] = self.value(WORD, f"load i64, {counter}")
        self.block(loop.body)
        following = self.binary("add nsw", self.names[loop.var], step)
        self.line(f"store {following}, {counter}")
        self.branch(self.binary("icmp slt", following, end), inside, after, after)

    def invoke(self, kind: Type, callee: str | None, values: list[LlvmValue]) -> LlvmValue:
        """Calls one of the IR's intrinsics, a C function, or with no `callee` the first value."""
        if callee in ("pause", "get_float_mode", "set_float_mode"):
            result: LlvmValue = getattr(self.architecture, callee)(self, *values)
            return result
        if callee is not None and callee not in s.INTRINSICS:
            return self.call(kind, callee, *values)
        pointer = self.convert("inttoptr", values[0], POINTER)
        rest = ", ".join(map(str, values[1:]))
        match callee:
            case "atomic_load":
                return self.value(WORD, f"load atomic i64, {pointer} seq_cst, align 8")
            case "atomic_add" | "atomic_exchange":
                action = "add" if callee == "atomic_add" else "xchg"
                return self.value(WORD, f"atomicrmw {action} {pointer}, {rest} seq_cst")
            case "atomic_compare_exchange":
                pair = self.value(Type("{ i64, i1 }"), f"cmpxchg {pointer}, {rest} seq_cst seq_cst")
                return self.value(WORD, f"extractvalue {pair}, 0")
        return self.value(kind, f"call {kind} {pointer.name}({rest})")

    def expression(self, node: Expr) -> LlvmValue:
        if isinstance(node, Var):
            named = self.names[node]
            return (
                named if node.pure else self.value(type_of(node), f"load {type_of(node)}, {named}")
            )
        match node.op:
            case "constant" | "vector":
                return literal(node)
            case "load":
                return self.load(node)
            case "address":
                return self.convert("ptrtoint", self.names[node.detail], WORD)
            case "symbol":
                self.declarations.setdefault(node.detail, f"@{node.detail} = external global i8")
                return self.convert("ptrtoint", LlvmValue(POINTER, f"@{node.detail}"), WORD)
        return self.operation(node, [self.expression(operand) for operand in node.operands])

    def operation(self, node: Expr, operands: list[LlvmValue]) -> LlvmValue:
        return self.architecture.override(self, node, operands) or generic(self, node, operands)

    def alignment(self, node: Expr) -> int:
        """The alignment, in bytes, that a load or store of such a value may assume."""
        return 1

    def pointer(self, buffer: Buffer, index: Expr) -> LlvmValue:
        element, offset = _stored_type(buffer.dtype), self.expression(index)
        text = f"getelementptr {element}, {self.names[buffer]}, {offset}"
        return self.value(Type(self.names[buffer].type.element, index.lanes), text)

    def masked(
        self, names: tuple[str, str], kind: Type, pointer: LlvmValue, active: Expr | None
    ) -> tuple[str, LlvmValue, LlvmValue, LlvmValue]:
        """The name of a masked intrinsic, then its pointer, alignment and mask arguments.

        The first of `names` is for consecutive elements, and the second for a vector of pointers.
        """
        action = names[1] if pointer.type.lanes > 1 else names[0]
        name = f"llvm.masked.{action}.{kind.suffix}.{pointer.type.suffix}"
        mask = uniform(kind.of("i1"), 1) if active is None else self.expression(active)
        return name, pointer, uniform(_INT, 1), mask

    def load(self, node: Expr) -> LlvmValue:
        index, active = access_of(node)
        kind, pointer = _stored_type(node.dtype, node.lanes), self.pointer(node.detail, index)
        if active is None and index.lanes == 1:
            value = self.value(kind, f"load {kind}, {pointer}, align {self.alignment(node)}")
        else:
            name, *arguments = self.masked(("load", "gather"), kind, pointer, active)
            value = self.call(kind, name, *arguments, LlvmValue(kind, "zeroinitializer"))
        return (
            self.binary("icmp ne", value, uniform(kind, 0)) if node.dtype is DType.bool else value
        )

    def store(self, store: s.Store) -> None:
        kind = _stored_type(store.value.dtype, store.value.lanes)
        value = self.convert("zext", self.expression(store.value), kind)
        pointer = self.pointer(store.buffer, store.index)
        if store.active is None and store.index.lanes == 1:
            self.line(f"store {value}, {pointer}, align {self.alignment(store.value)}")
        else:
            name, *arguments = self.masked(("store", "scatter"), kind, pointer, store.active)
            self.call(VOID, name, value, *arguments)

"""The arrays that a jitted function sees. Their operators and methods are in `vocabulary`."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.interruptions import called_operator
from lanewise.frontends.numpy.kinds import is_tensor_kind, is_traceable
from lanewise.frontends.numpy.layouts import Integers, Order
from lanewise.frontends.numpy.trace import BaseMemory, Trace, active
from lanewise.frontends.numpy.views import Picked, StridedView, ViewStep, strides_after
from lanewise.graph.types import Element
from lanewise.ops.primitives.movement import IndexMap
from lanewise.runtime.arrays import Deferred, as_kind, readable
from lanewise.runtime.devices import CPU, Array
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.torch_tensors import pin


class TracedArray(Deferred):
    """A buffer, or a view of one. After its call has returned, it passes everything to real memory.

    Its own attributes begin with an underscore, since any other name may be NumPy's.
    """

    __slots__ = (
        "__weakref__",
        "_buffer",
        "_counted",
        "_dtype",
        "_is_writable",
        "_kind",
        "_real",
        "_shape",
        "_steps",
        "_strides",
    )
    __array_priority__ = 1000

    def __init__(
        self, buffer: BaseMemory, shape: Integers, dtype: Element, strides: Integers, kind: type
    ) -> None:
        """`kind` is the class that the array would have undecorated."""
        self._buffer = buffer
        self._shape = shape
        self._dtype = dtype
        self._strides = strides
        self._kind = kind
        self._is_writable = True
        self._steps: tuple[ViewStep, ...] = ()
        self._real: Any = None
        self._counted: Counted | None = None  # If its length depends on data.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """This makes `isinstance` answer as it would undecorated.

        torch's C++ would believe it too, so a tensor pretends only where no torch code can run.
        """
        if is_tensor_kind(self._kind) and not self._buffer.trace.is_sealed:
            return TracedArray
        return self._kind

    @property
    def ndim(self) -> int:
        return len(self._strides)

    @property
    def _size(self) -> int:
        return math.prod(self._shape)

    @property
    def _is_scalar(self) -> bool:
        return issubclass(self._kind, np.generic)

    @property
    def _layout(self) -> tuple[Integers, Integers]:
        return self._shape, self._strides

    if TYPE_CHECKING:  # `vocabulary` adds these, with all of NumPy's operators.

        def __getitem__(self, key: Any) -> Any: ...
        def __iter__(self) -> Iterator[Any]: ...
        def __mod__(self, other: Any) -> Any: ...
        def __truediv__(self, other: Any) -> Any: ...

    def _view(
        self, step: ViewStep, shape: Integers, strides: Integers, dtype: Element | None = None
    ) -> TracedArray:
        if self._is_scalar:  # NumPy's scalars share nothing.
            return copied(self, kind=np.ndarray)._view(step, shape, strides, dtype)
        kind = np.ndarray if self._kind is np.memmap else self._kind
        view = TracedArray(self._buffer, shape, dtype or self._dtype, strides, kind)
        view._steps = (*self._steps, step)
        view._is_writable = self._is_writable
        return view

    def _strided(self, shape: Sequence[int], index: IndexMap) -> TracedArray:
        starts: Any = index.starts
        step = StridedView(tuple(shape), starts, index.moves)
        return self._view(step, step.shape, strides_after(step.moves, self._strides))

    def _exposed_base(self) -> tuple[Any, tuple[ViewStep, ...]]:
        """As much of this view as real memory can be, and the steps that remain."""
        array, steps = self._buffer.array, self._steps
        while steps and type(steps[0]) is not Picked and not isinstance(array, DeviceArray):
            array, steps = steps[0].apply(array), steps[1:]
        return array, steps

    def _read(self) -> int:
        """The slot of its present value."""
        buffer, steps = self._buffer, self._steps
        trace = buffer.trace
        if buffer.is_outside and not trace.is_sealed:
            base, steps = self._exposed_base()
            slot = trace.read_exposed(base)
        else:
            slot = trace.read(buffer) if buffer.slot is None else buffer.slot
        for step in steps:
            slot = step.read(trace.tape, slot)
        return slot

    def _write(self, value: int) -> None:
        """Replaces its elements by a value of the same type."""
        buffer, trace = self._buffer, self._buffer.trace
        if not self._is_writable:
            raise ValueError("assignment destination is read-only")
        base, steps = self._exposed_base() if trace.is_exposed(buffer) else (None, self._steps)
        if not steps and buffer.array is not None:  # A scatter over all of it can work in place.
            steps = (
                StridedView(self._shape, (0,) * self.ndim, IndexMap.identity(self.ndim).moves),
            )
        if steps:
            parents = [trace.read(buffer) if base is None else trace.in_place(base)]
            for step in steps[:-1]:
                parents.append(step.read(trace.tape, parents[-1]))
            for step, parent in zip(reversed(steps), reversed(parents), strict=True):
                value = step.write(trace.tape, parent, value)
        if base is None:
            trace.write(buffer, value)
        else:
            trace.write_exposed(buffer, base, value)

    def _memory(self) -> Any:
        """Its elements, as a NumPy array or a `DeviceArray`. Whatever is pending runs first."""
        trace = self._buffer.trace
        if trace.device != CPU and self._steps:  # A device has no views.
            return copied(self)._memory()
        if self._buffer.is_pending:
            trace.flush()
        array = self._buffer.array
        for step in self._steps:
            array = step.apply(array)
        return array if self._is_writable else read_only(array)

    def _exposed_memory(self) -> Any:
        """Its elements, for code outside the trace, which may keep them and change them."""
        buffer = self._buffer
        if buffer.source is not None:  # Work that is waiting reads the elements as they are now.
            buffer.trace.flush()
        memory = self._memory()
        buffer.is_outside = True
        return memory

    def _escape(self) -> Any:
        """The real array that it stands for."""
        if self._real is None:
            memory = self._exposed_memory()
            original = self._buffer.original
            if self._steps:
                pin(original)
            is_original = original is not None and not self._steps
            if is_tensor_kind(self._kind) and min(self._strides, default=0) < 0:
                memory = memory.copy()  # torch has no negative strides.
            self._real = original if is_original else as_kind(self._kind, memory)
        return self._real

    def apply(self, operator: Any, sources: Mapping[str, Any], out: Any = None) -> list[Any] | None:
        from lanewise.frontends.numpy.vocabulary.operators import trace_operator

        return None if active.get() is None else trace_operator(operator, sources, out)

    def evaluate(self) -> Any:
        trace = self._buffer.trace
        if trace.is_open:
            trace.note_break(f"{called_operator()} needs the values of its arrays")
        return read_only(self._memory()) if trace.is_sealed else self._exposed_memory()

    def wrap(self, array: Any) -> Any:
        trace = active.get()
        kind = np.ndarray if self._is_scalar else self._kind
        if trace is None or not is_traceable(array):
            return as_kind(kind, array)
        wrapped = from_memory(trace, array, is_outside=False)
        wrapped._kind = kind
        return wrapped


class Counted(NamedTuple):
    """An array is the first `count` rows of `padded`. `counted.py` works on such arrays."""

    padded: TracedArray
    count: TracedArray  # type: ignore[assignment]


def read_only(memory: Any) -> Any:
    if isinstance(memory, np.ndarray) and memory.flags.writeable:
        memory = memory.view()
        memory.flags.writeable = False
    return memory


def real_array(value: Any) -> Any:
    """The real array if it is a traced one, and otherwise the value itself."""
    return value._escape() if type(value) is TracedArray else value


def from_memory(trace: Trace, value: Any, *, is_outside: bool) -> TracedArray:
    """For a real array that `is_traceable`."""
    memory = value if type(value) is np.ndarray else readable(value, "an argument")
    strides, order = layouts.in_elements(memory.shape, memory.strides, memory.itemsize)
    buffer = trace.holding(memory, order, value if is_outside else None)
    kind = np.ndarray if type(value) is DeviceArray else type(value)
    array = TracedArray(buffer, memory.shape, memory.dtype, strides, kind)
    array._is_writable = not isinstance(memory, np.ndarray) or memory.flags.writeable
    return array


def from_slot(
    trace: Trace, slot: int, order: Order, kind: type, *, unboxes: bool = False
) -> TracedArray:
    """With `unboxes`, a result with no axes is a scalar."""
    shape: Any
    shape, dtype = trace.tape.types[slot]
    if unboxes and not shape and (kind is np.ndarray or (kind is Array and trace.device != CPU)):
        kind = dtype.type
    strides = layouts.dense_strides(shape, order)
    return TracedArray(BaseMemory(trace, slot, order), shape, dtype, strides, kind)


def copied(x: TracedArray, order: Order = None, kind: type | None = None) -> TracedArray:
    return from_slot(x._buffer.trace, x._read(), order, kind or kind_of([x]))


def kind_of(operands: Sequence[TracedArray]) -> type:
    """A result is a tensor or a device's array if any operand is."""
    for operand in operands:
        kind = operand._kind
        if kind is not np.ndarray and kind is not np.memmap and not issubclass(kind, np.generic):
            return sys.modules["torch"].Tensor if is_tensor_kind(kind) else kind
    return np.ndarray

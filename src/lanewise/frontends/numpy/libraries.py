"""The parts of Python, NumPy and torch that treat a traced array as they treat a real one.

They are called *trusted* here. A trusted function looks up no name that its caller chooses, and
gives none of its own callables away. The list need not be complete: other Python code is searched
like the user's, and other native code makes a function run undecorated.
"""

from __future__ import annotations

import builtins
import functools
import logging
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from lanewise.frontends.numpy.purity import is_harmless

_ALL = "*"
_TRUSTED_NAMES = {
    "builtins": """
        abs all any ascii bin bool bytes callable chr classmethod complex dict divmod enumerate
        filter float format frozenset hash hex int isinstance issubclass iter len list map max min
        next object oct ord pow print property range repr reversed round set slice sorted
        staticmethod str sum super tuple zip Ellipsis NotImplemented
    """,
    "abc": "ABC ABCMeta",
    "collections": "Counter OrderedDict defaultdict deque _tuplegetter",
    "collections.abc": "Callable Mapping MutableMapping MutableSequence Sequence",
    "contextlib": "nullcontext",
    "copy": "copy deepcopy",
    "enum": "Enum EnumType Flag IntEnum IntFlag StrEnum property",
    "functools": "cached_property partial reduce _lru_cache_wrapper",
    "time": "monotonic perf_counter perf_counter_ns process_time sleep time time_ns",
    "types": "CellType GeneratorType MappingProxyType MethodType SimpleNamespace UnionType",
    "typing": "Generic",
    "warnings": "catch_warnings simplefilter warn",
    **dict.fromkeys(["bisect", "cmath", "heapq", "itertools", "math", "numbers"], _ALL),
    **dict.fromkeys(["operator", "random", "ml_dtypes", "numpy", "numpy.dtypes"], _ALL),
    **dict.fromkeys(["numpy.fft", "numpy.linalg", "numpy.random"], _ALL),
    "numpy.lib.stride_tricks": "sliding_window_view",
    "torch": "Size Tensor device dtype finfo iinfo inference_mode no_grad",
    **dict.fromkeys(["torch.fft", "torch.linalg", "torch.nn", "torch.nn.functional"], _ALL),
}
# In the modules above, these test identities, look names up, or treat other classes another way.
_EXCEPTED_NAMES = """
    is_ is_not attrgetter methodcaller length_hint
    from_dlpack frombuffer info load nditer nested_iters record shuffle test vectorize void
    as_tensor asarray from_numpy tensor
"""
_EXCEPTED = frozenset(_EXCEPTED_NAMES.split())
# These methods are not trusted, though their classes are. NumPy's `shuffle`, for one, repeats rows
# of any class but its own.
REVEALING_METHODS = frozenset(["shuffle", "mro"])

# The objects of these packages hold nothing of the user's.
_SELF_CONTAINED = ("lanewise", "random", "datetime", "pathlib", "re")
_INERT_KINDS = (types.CodeType, types.GetSetDescriptorType, types.MemberDescriptorType)
LOCK_KINDS = (type(threading.Lock()), type(threading.RLock()))
_VIEW_KINDS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
# Their helper functions are trusted too, apart from what their closures hold.
_WRAPPING_MODULES = ("collections", "contextlib", "enum")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def trusted_values() -> dict[int, Any]:
    """By their ids. Only the modules that have been imported take part."""
    return _trusted_values(tuple(filter(sys.modules.__contains__, _TRUSTED_NAMES)))


@functools.lru_cache(1)
def _trusted_values(modules: tuple[str, ...]) -> dict[int, Any]:
    values = [value for module in modules for value in _trusted_members(module)]
    values += [kind for kind in vars(builtins).values() if _is_exception(kind)]
    values += _VIEW_KINDS
    return {id(value): value for value in values}


def _trusted_members(module: str) -> Iterator[Any]:
    listed = _TRUSTED_NAMES[module].split()
    for name, value in list(vars(sys.modules[module]).items()):
        # torch's native functions all ask their arguments for `__torch_function__`.
        is_torchs = module == "torch" and type(value) is types.BuiltinFunctionType
        is_public = (listed == [_ALL] or is_torchs) and not name.startswith("_")
        is_excepted = name in _EXCEPTED and (module, name) != ("numpy", "asarray")
        is_included = name in listed or (is_public and not is_excepted)
        if is_included and not isinstance(value, types.ModuleType):
            yield value


def _is_exception(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def is_native(kind: type) -> bool:
    """Whether the class has no Python code that could be searched."""
    return not kind.__flags__ & _HEAP_TYPE or bool(kind.__flags__ & _IMMUTABLE_TYPE)


def is_builtin_iterator(kind: type) -> bool:
    return kind.__module__ == "builtins" and kind.__name__.endswith("iterator") and is_native(kind)


def is_wrapper(function: types.FunctionType) -> bool:
    """Whether it is such as `contextmanager` makes, or a method of a named tuple or an enum."""
    is_public = function.__globals__.get(function.__name__) is function
    return function.__globals__.get("__name__") in _WRAPPING_MODULES and not is_public


def is_inert(value: Any) -> bool:
    """Whether it is trusted, and holds nothing that needs to be searched."""
    kind = type(value)
    if kind is types.FunctionType:
        return _package(value.__globals__.get("__name__")) == "lanewise"
    if issubclass(kind, type):
        is_cache_link = (value.__module__, value.__name__) == ("functools", "_lru_list_elem")
        return _package(value.__module__) == "lanewise" or is_cache_link
    if issubclass(kind, logging.Logger):
        return all(_package(type(part).__module__) == "logging" for part in _log_readers(value))
    if kind in _INERT_KINDS or is_harmless(value):
        return True
    package = _package(kind.__module__)
    if package in ("numpy", "ml_dtypes"):  # Such as a dtype, a scalar or a generator, but no ufunc.
        return id(kind) in trusted_values() and not callable(value)
    is_text_stream = package == "_io" and kind.__name__ in ("TextIOWrapper", "StringIO")
    return package in _SELF_CONTAINED or is_text_stream


def _log_readers(logger: logging.Logger | None) -> Iterator[object]:
    """Everything that is shown the arguments of a message."""
    while logger is not None:
        yield from (logger, *logger.filters)
        for handler in logger.handlers:
            yield from filter(None, (handler, handler.formatter, *handler.filters))
        logger = logger.parent if logger.propagate else None


def _package(module: object) -> str:
    return str(module).partition(".")[0]

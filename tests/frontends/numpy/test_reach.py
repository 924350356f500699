"""A function with effects is traced only if nothing in its reach can tell that it is."""

import abc
import builtins
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import json
import logging
import math
import operator
import pathlib
import sys
import time
import types
import typing
import warnings
from collections.abc import Sized as HasLength

import numpy as np
import pytest

import lanewise as lw
from tests.support.fusion import agree, assert_same, both_ways, with_effect
from tests.support.tools import need_module

KIND_OF = type
ATTRIBUTE = "kind_of"
LONG_LIST = [abs] * 1000 + [type]
LONG_DICT = dict(enumerate(LONG_LIST))
OBJECTS = np.array([type], object)


def kind_of(x):
    return type(x)


class Inspector:
    __match_args__ = ("kind",)

    def kind_of(self, x):
        return type(x)

    @property
    def kind(self):
        return type(self.held)

    def holding(self, x):
        self.held = x
        return self


class Derived(Inspector):
    def kind_of(self, x):
        return super().kind_of(x)


class Operand:
    def __matmul__(self, x):
        return type(x)


class Forwarder:
    def __getattr__(self, name):
        return type


class Built:
    def __new__(cls, x):
        return type(x)


class Factory:
    def __init__(self, x=None):
        self.found = type(x)

    @classmethod
    def of(cls, x):
        return cls(x)


class Descriptor:
    def __set__(self, holder, x):
        holder.found = type(x)


class Described:
    field = Descriptor()


class Lazy:
    @functools.cached_property
    def function(self):
        return type


@typing.runtime_checkable
class Measurable(typing.Protocol):
    def __len__(self): ...


@dataclasses.dataclass
class Options:
    function: object = dataclasses.field(default_factory=lambda: type)


class Choice(enum.Enum):
    only = (type,)


INSPECTOR, DERIVED, OPERAND, FORWARDER = Inspector(), Derived(), Operand(), Forwarder()
FACTORY, DEFAULTS, BY_KEY = Factory(), collections.defaultdict(lambda: type), {type: 0}
ORDERED, READ_ONLY = collections.OrderedDict(a=type), types.MappingProxyType({"a": type})
ENDLESS, GENERATED = itertools.repeat(type), (type for _ in itertools.count())
LOOK_UP, GETTER = {"a": type}.get, operator.attrgetter("kind_of")
PARTIAL, SAME = functools.partial(type), operator.is_
CACHED, UFUNC = functools.cache(lambda: type), np.frompyfunc(lambda _: type, 1, 1)
SHUFFLE = np.random.Generator.shuffle


def by_exec(x):
    exec("found = type(x)", names := {"x": x})
    return names["found"]


def by_match(x):
    match INSPECTOR.holding(x):
        case Inspector(found):
            return found


def by_setter(x, name):
    setattr(holder := Described(), name, x)
    return holder.found


def by_import(x):
    from operator import is_ as same

    return same(x, ARGUMENT)


def by_error(x):
    try:
        return bool(x.apply)
    except AttributeError:
        return False


def shuffled(x, shuffle):
    rows = x[:, None] * np.ones(2)
    shuffle(np.random.default_rng(0), rows)
    return rows.tolist()


ARGUMENT = np.arange(4.0)
ROUTES = {
    "alias": lambda x: KIND_OF(x),
    "module": lambda x: builtins.type(x),
    "computed name in a module": lambda x: getattr(builtins, "TYPE".lower())(x),
    "computed name in an object": lambda x: getattr(INSPECTOR, ATTRIBUTE)(x),
    "joined name": lambda x: getattr(INSPECTOR, "kind" + ATTRIBUTE[4:])(x),
    "constant name": lambda x: getattr(INSPECTOR, "kind_of", None)(x),
    "eval": lambda x: eval("type(x)"),
    "exec": by_exec,
    "globals": lambda x: globals()[ATTRIBUTE](x),
    "vars": lambda x: vars(Inspector)[ATTRIBUTE](None, x),
    "__dict__": lambda x: Inspector.__dict__[ATTRIBUTE](None, x),
    "__class__": lambda x: x.__class__.__class__(x),
    "__import__": lambda x: __import__("builtins").type(x),
    "import": by_import,
    "sys.modules": lambda x: sys.modules["builtins"].type(x),
    "attrgetter": lambda x: GETTER(INSPECTOR)(x),
    "methodcaller": lambda x: operator.methodcaller(ATTRIBUTE, x)(INSPECTOR),
    "long list": lambda x: LONG_LIST[-1](x),
    "long dict": lambda x: LONG_DICT[1000](x),
    "key": lambda x: next(iter(BY_KEY))(x),
    "OrderedDict": lambda x: ORDERED["a"](x),
    "defaultdict": lambda x: DEFAULTS[len(DEFAULTS)](x),
    "mapping proxy": lambda x: READ_ONLY["a"](x),
    "array of objects": lambda x: OBJECTS[0](x),
    "iterator": lambda x: next(ENDLESS)(x),
    "generator": lambda x: next(GENERATED)(x),
    "bound method": lambda x: LOOK_UP("a")(x),
    "partial": lambda x: PARTIAL(x),
    "cache": lambda x: CACHED()(x),
    "ufunc": lambda x: UFUNC(0)(x),
    "map": lambda x: next(map(type, [x])),
    "operator.is_": lambda x: SAME(x, ARGUMENT),
    "is after a branch": lambda x: (x is (ARGUMENT if x.ndim else None), 0),
    "property": lambda x: INSPECTOR.holding(x).kind,
    "cached property": lambda x: Lazy().function(x),
    "format": lambda x: "{0.kind}".format(INSPECTOR.holding(x)),  # noqa: UP030, UP032
    "match": by_match,
    "super": lambda x: DERIVED.kind_of(x),
    "special method": lambda x: OPERAND @ x,
    "__getattr__": lambda x: FORWARDER.anything(x),
    "__new__": lambda x: Built(x),
    "classmethod": lambda x: FACTORY.of(x).found,
    "descriptor": lambda x: by_setter(x, "FIELD".lower()),
    "default factory": lambda x: Options().function(x),
    "enum": lambda x: next(iter(Choice)).value[0](x),
    "abstract class": lambda x: isinstance(x.sum(), HasLength),
    "protocol": lambda x: isinstance(x.sum(), Measurable),
    "hasattr": lambda x: (hasattr(x, "apply"), getattr(x, "_shape", None)),
    "AttributeError": by_error,
    "dir": lambda x: "tolist" in dir(x) and "apply" not in dir(x),
    "getsizeof": lambda x: sys.getsizeof(x),
    "json": lambda x: json.dumps(x.sum(), default=str),
    "void": lambda x: np.void(x.astype(int).sum()).nbytes,
    "shuffle": lambda x: shuffled(x, SHUFFLE),
    "shuffle as a method": lambda x: shuffled(x, lambda random, rows: random.shuffle(rows)),
}


@both_ways
@pytest.mark.parametrize("route", ROUTES)
def test_every_route_to_a_type_test_sees_the_real_array(variant, route):
    jitted = lw.jit(variant(ROUTES[route]))
    for _ in range(2):
        assert jitted(ARGUMENT) == ROUTES[route](ARGUMENT)


@pytest.mark.parametrize("callback", [type, kind_of, PARTIAL, INSPECTOR.kind_of])
def test_a_callback_sees_the_real_array(callback):
    jitted = lw.jit(with_effect(lambda x, function: function(x)))
    assert jitted(ARGUMENT, np.ndim) == 1
    assert jitted(ARGUMENT, callback) is np.ndarray


def test_a_module_that_is_not_yet_imported(tmp_path, monkeypatch):
    (tmp_path / "late_helper.py").write_text("kind_of = type")
    monkeypatch.syspath_prepend(tmp_path)

    def function(x):
        import late_helper

        return late_helper.kind_of(x)

    assert lw.jit(function)(ARGUMENT) is np.ndarray
    del sys.modules["late_helper"]


def test_a_log_filter_sees_the_real_array():
    logger, kinds = logging.Logger("filtered"), []
    logger.addFilter(lambda record: kinds.append(type(record.args[0])))
    lw.jit(lambda x: logger.warning("%s", x))(ARGUMENT)
    assert kinds == [np.ndarray]


def test_tests_for_tensors():
    torch = need_module("torch")
    tensor, is_instance = torch.ones(4, dtype=torch.float64), isinstance

    def by_pattern(x):
        match x:
            case torch.Tensor():
                return True
        return False

    for function in (by_pattern, lambda x: is_instance(x, torch.nn.Parameter.__base__)):
        assert lw.jit(with_effect(function))(tensor) is True
    for variant in (with_effect, lambda function: function):
        assert not lw.jit(variant(lambda x: hasattr(x, "astype")))(tensor)
    agree(with_effect(lambda x: torch.tensor(x.astype("i2"))), ARGUMENT)


def test_broadcasting_makes_arrays_of_scalars():
    agree(lambda x: np.broadcast_arrays(x[0], x[1]), ARGUMENT)


def test_too_much_to_search_runs_undecorated():
    rows = [[number] for number in range(20_000)]
    function = with_effect(lambda x: x + rows[5][0])
    agree(function, ARGUMENT)
    assert "too many objects" in lw.explain(lw.jit(function), ARGUMENT).plan


@dataclasses.dataclass(frozen=True)
class Settings:
    rate: float = 0.5
    tags: list = dataclasses.field(default_factory=list)


class Pair(typing.NamedTuple):
    first: object
    second: object


class Mode(enum.Enum):
    fast = 1


class Base(abc.ABC):
    def scaled(self, x):
        return x * self.settings.rate

    @abc.abstractmethod
    def step(self, x): ...


class Layer(Base):
    def __init__(self):
        self.weights, self.settings = np.full(4, 2.0), Settings()
        self.description = json.dumps(type(self.weights).__name__)
        self.history = [{"loss": 0.0} for _ in range(20_000)]

    def __repr__(self):
        return f"{type(self).__name__} {self.__class__.__name__}"

    @functools.cached_property
    def factor(self):
        return 2

    @property
    def doubled(self):
        return self.weights * self.factor

    def step(self, x):
        self.calls = getattr(self, "calls", 0) + 1
        self.history.append({"loss": x.sum()})
        return super().scaled(x) * self.doubled

    def unused(self, x):
        return eval("x")


@contextlib.contextmanager
def timed(times):
    start = time.perf_counter()
    yield
    times.append(time.perf_counter() - start)


@functools.cache
def scale_of(width):
    return 1 / math.sqrt(width)


def with_libraries(x):
    import math

    with timed([]), np.errstate(all="ignore"), warnings.catch_warnings():
        LOGGER.debug("a step")
        print(end="")
        noise = RANDOM.normal(size=4) * np.random.rand() * 0
        return np.fft.fft(copy.copy(x) + noise).real * math.pi * scale_of(4) + lw.softmax(x)


def with_state(x):
    STATE["mean"] = 0 * STATE["mean"] + x
    STATE["recent"].append(x * 2)
    STATE["counts"]["calls"] += 1
    return x - STATE["mean"] * STATE["words"]["7"]


LAYER, LOGGER, RANDOM = Layer(), logging.Logger("quiet"), np.random.default_rng(0)
LOGGER.addHandler(logging.NullHandler())
STATE = {
    "mean": np.zeros(4),
    "recent": collections.deque(maxlen=2),
    "counts": collections.Counter(),
    "words": {str(number): number for number in range(50_000)},
    "others": (pathlib.Path("weights"), Mode.fast, np.dtype("f4"), np.float32(1), range(3), b""),
}
ORDINARY = {
    "method": LAYER.step,
    "dict": with_state,
    "libraries": with_libraries,
    "records": lambda x: Pair(x, 2)._replace(second=x * Settings(2.0).rate).second,
    "built-ins": lambda x: sum(map(abs, [x, -x])) if isinstance(x, np.ndarray) else None,
    "operators": lambda x: functools.reduce(operator.add, itertools.repeat(x, Mode.fast.value + 1)),
    "namespace": lambda x: x.__array_namespace__().exp(x) if hasattr(x, "shape") else x,
    "jitted": lw.jit(lambda x: x * 2),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_code_is_still_traced(name):
    jitted = lw.jit(with_effect(ORDINARY[name]), fullgraph=True)
    for _ in range(2):
        assert_same(jitted(ARGUMENT), ORDINARY[name](ARGUMENT), of_largest=True)
    assert jitted.report(ARGUMENT).programs


def test_a_torch_module_is_traced_until_a_hook_tests_types():
    torch = need_module("torch")

    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weights", torch.full((4,), 2.0))

        def forward(self, x):
            return x * self.weights + 1

    module, x, kinds = Scaled(), torch.ones(4), []
    assert "kernel 1" in agree(with_effect(module), x)
    module.register_forward_hook(lambda module, inputs, output: kinds.append(type(output)))
    lw.jit(with_effect(module))(x)
    assert kinds == [torch.Tensor]


def test_a_lone_nan_is_found_in_a_list_by_its_identity():
    nan, calls = np.float32([np.nan]), []

    def find(x):
        calls.append(1)
        return np.zeros(1) + (x in [nan])

    assert lw.jit(find)(nan) == find(nan) == 1

"""Templates, the tasks made of them, and which configuration a call to one sees."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from lanewise.codegen.choices import Knob
from lanewise.ir.errors import ArgumentError
from lanewise.te import placeholder
from lanewise.tvm.autotvm.record import Log, LogPath, describe_task, fastest
from lanewise.tvm.autotvm.task.space import ConfigSpace, InstantiationError
from lanewise.tvm.autotvm.trials import Instance, Picked, SearchProblem
from lanewise.tvm.target import Target

Template = Callable[..., Any]

_templates: dict[str, Template] = {}
_config: ContextVar[ConfigSpace | None] = ContextVar("config", default=None)
_logs: ContextVar[tuple[Log, ...]] = ContextVar("logs", default=())


def get_config() -> ConfigSpace:
    """That of the template that is running. Elsewhere it is a new fallback."""
    config = _config.get()
    return ConfigSpace() if config is None else config


@contextmanager
def _configured(config: ConfigSpace) -> Iterator[None]:
    token = _config.set(config)
    try:
        yield
    finally:
        _config.reset(token)


@contextmanager
def apply_history_best(records: LogPath) -> Iterator[None]:
    """Templates called in the block take their best options from this log, or an enclosing one."""
    token = _logs.set((Log(records), *_logs.get()))
    try:
        yield
    finally:
        _logs.reset(token)


class FallbackContext:
    """Templates called in the block get the fallback, whatever log is applied around it."""

    def __init__(self) -> None:
        self.memory: dict[object, ConfigSpace] = {}  # Only TVM's subclasses use it.

    def __enter__(self) -> FallbackContext:
        self._token = _logs.set(())
        return self

    def __exit__(self, *exception: object) -> None:
        _logs.reset(self._token)


def template(task_name: str, func: Template | None = None) -> Any:
    """Registers a function that returns a schedule and its arguments."""
    if not isinstance(task_name, str):
        raise ArgumentError('a template needs a name, as in @autotvm.template("matmul")')
    if func is None:
        return functools.partial(template, task_name)
    _templates[task_name] = func

    @functools.wraps(func)
    def call(*arguments: Any, **named: Any) -> Any:
        if not _logs.get():
            with _configured(get_config()):
                return func(*arguments, **named)
        description = _describe(task_name, func, arguments, named, Target.current() or "llvm")
        having = (log for log in _logs.get() if fastest(log.records, description))
        log = next(having, _logs.get()[0])
        record = log.best(description)
        config = _config_of(record.picked)
        with _configured(config):
            result = func(*arguments, **named)
        log.check_offered(record, _offered(task_name, config))
        return result

    return call


def _describe(
    name: str, function: Template, arguments: Sequence[Any], named: Mapping[str, Any], target: Any
) -> str:
    """An argument counts the same whether it is given by position, by name or by default."""
    bound = inspect.signature(function).bind(*arguments, **named)
    bound.apply_defaults()
    return describe_task(name, list(bound.arguments.values()), target)


def _config_of(picked: Picked) -> ConfigSpace:
    return ConfigSpace({knob.name: option for knob, option in picked.items()})


def _offered(template_name: str, config: ConfigSpace) -> dict[Knob, list[str]]:
    return {Knob(template_name, name): config.likeliest_first(name) for name in config.options}


class Task:
    """A template with its arguments and its target."""

    def __init__(self, name: str, args: Sequence[Any], target: Target) -> None:
        if name not in _templates:
            raise ArgumentError(f"no template is named {name!r}, only {sorted(_templates)}")
        self.name, self.args, self.target, self.func = name, tuple(args), target, _templates[name]
        self.description = _describe(name, self.func, self.args, {}, target)
        self.config_space = self.config_with({})
        self.flop = self.config_space.flop

    def config_with(self, picked: Picked) -> ConfigSpace:
        config = _config_of(picked)
        # A template that rejects these options has still defined its knobs.
        with suppress(InstantiationError):
            self._call(config)
        return config

    def instantiate(self, config: ConfigSpace) -> Any:
        """The template's schedule and arguments at one point of `config_space`."""
        return self._call(ConfigSpace(config.picked))

    def _call(self, config: ConfigSpace) -> Any:
        with self.target, _configured(config):
            return self.func(*map(_as_argument, self.args))

    def search_problem(self) -> SearchProblem:
        return SearchProblem(self.description, str(self.target), self._instance, self._points())

    def _instance(self, picked: Picked) -> Instance:
        config = _config_of(picked)
        schedule, tensors = self._call(config)
        return Instance(schedule, list(tensors), _offered(self.name, config), {self.name: 1.0})

    def _points(self) -> Iterator[Picked]:
        yield {}
        for index in range(1, self.config_space.size):
            picked = self.config_space.get(index).picked
            yield {Knob(self.name, name): option for name, option in picked.items()}

    def __repr__(self) -> str:
        return f"Task({self.description})"


def _as_argument(given: Any) -> Any:
    """TVM writes a tensor argument as ("TENSOR", shape, dtype)."""
    match given:
        case (str("TENSOR"), shape, dtype):
            return placeholder(shape, dtype)
    return given


def create(task_name: str, args: Sequence[Any], target: Any, target_host: Any = None) -> Task:
    return Task(task_name, args, Target(target, target_host))

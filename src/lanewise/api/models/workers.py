"""Gets a model to Dask's workers: as one node of the graph, which each process unpickles once."""

from __future__ import annotations

import pickle
import uuid
import weakref
from collections import OrderedDict
from typing import TYPE_CHECKING, Any

from lanewise.frontends.models.routes import planning_lock
from lanewise.runtime.arrays import Host, as_numpy
from lanewise.runtime.threads import alone

if TYPE_CHECKING:
    from lanewise.api.models.base_model import BaseModel

_MOST_KEPT = 4  # A worker keeps its latest models, for later computations.

_tokens: weakref.WeakKeyDictionary[BaseModel, str] = weakref.WeakKeyDictionary()
_received: OrderedDict[str, BaseModel] = OrderedDict()  # By token, the latest last.


class ModelHandle:
    """It travels as bytes that only a task unpickles, so that a scheduler never compiles."""

    def __init__(self, token: str, content: BaseModel | bytes) -> None:
        self.token, self._content = token, content
        self._model = None if isinstance(content, bytes) else content

    @property
    def model(self) -> BaseModel:
        if self._model is None:
            assert isinstance(self._content, bytes)
            self._model = _receive(self.token, self._content)
        return self._model

    def __dask_tokenize__(self) -> str:
        return self.token

    def __reduce__(self) -> tuple[Any, ...]:
        if not isinstance(self._content, bytes):  # Dask pickles a graph more than once.
            self._content = pickle.dumps(self._content)
        return ModelHandle, (self.token, self._content)


def _receive(token: str, pickled: bytes) -> BaseModel:
    with planning_lock():  # A worker's threads get their first tasks together.
        if token not in _received:
            _received[token] = pickle.loads(pickled)
        _received.move_to_end(token)
        if len(_received) > _MOST_KEPT:
            _received.popitem(last=False)
        return _received[token]


def model_reference(model: BaseModel) -> Any:
    """A delayed `ModelHandle`. Every call of one model has the same key for it."""
    import dask

    token = _tokens.setdefault(model, uuid.uuid4().hex)
    return dask.delayed(ModelHandle(token, model), name=f"weights-{token}", traverse=False)


def run_model(handle: ModelHandle, *arrays: Any) -> list[Host]:
    """Dask already has a task on each core, so this one keeps to its own thread."""
    with alone():
        return list(map(as_numpy, handle.model.results(arrays)))

"""`tvm.target`."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from lanewise.driver.targets import split_target
from lanewise.ir.errors import ArgumentError
from lanewise.tvm.aliasing import missing

KEYS = {
    **dict.fromkeys(("llvm", "c", "stackvm"), ("cpu",)),
    **dict.fromkeys(("cuda", "nvptx"), ("cuda", "gpu")),
    **{kind: (kind, "gpu") for kind in ("opencl", "vulkan", "rocm", "metal", "webgpu")},
    **dict.fromkeys(("hls", "sdaccel", "aocl", "aocl_sw_emu"), ("hls",)),
}
_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


class TargetKind(NamedTuple):
    name: str


class Target:
    """A target, which can be named whether or not lanewise can build for it."""

    def __init__(self, target: Any, host: Any = None) -> None:
        if isinstance(target, dict):
            target = " ".join(
                [
                    target["kind"],
                    *(f"-{key}={value}" for key, value in target.items() if key != "kind"),
                ]
            )
        self.text = str(target).strip()
        kind, self.attrs = split_target(self.text)
        if kind not in KEYS:
            raise ArgumentError(
                f"target is {self.text!r}, but its kind must be one of {', '.join(KEYS)}"
            )
        self.kind, self.keys, self.mcpu = (
            TargetKind(kind),
            list(KEYS[kind]),
            self.attrs.get("mcpu", ""),
        )
        if "keys" in self.attrs:
            self.keys = self.attrs["keys"].split(",")
        elif self.attrs.get("device"):
            self.keys.insert(0, self.attrs["device"])
        usual = 1024 if "cuda" in self.keys else 256
        self.max_num_threads = int(self.attrs.get("max_num_threads", usual))
        self.host: Target | None = Target(host) if host else getattr(target, "host", None)

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        if not _entered.get() and not allow_none:
            raise ArgumentError("no target is in effect: use `with Target(...)`")
        return _entered.get()[-1] if _entered.get() else None

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        return self.text


def cuda(
    model: str = "unknown", arch: str | None = None, options: str | Sequence[str] | None = None
) -> Target:
    """`model` is only a label in TVM, so it is left out."""
    words = [options] if isinstance(options, str) else list(options or ())
    if arch:
        words.append(f"-arch={arch}")
    return Target(" ".join(["cuda", *words]))


__getattr__ = missing(__name__)

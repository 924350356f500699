"""`tvm.transform`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanewise.tvm.aliasing import missing


@dataclass
class PassContext:
    """It is accepted and changes nothing, since its options name passes that lanewise lacks."""

    opt_level: int = 2
    required_pass: Sequence[str] | None = None
    disabled_pass: Sequence[str] | None = None
    instruments: Sequence[Any] | None = None
    config: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.instruments or (self.config or {}).get("tir.add_lower_pass"):
            raise NotImplementedError("lanewise cannot run a pass or an instrument written for TIR")

    def __enter__(self) -> PassContext:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


__getattr__ = missing(__name__)

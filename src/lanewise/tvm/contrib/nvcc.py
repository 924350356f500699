"""`tvm.contrib.nvcc`: what an NVIDIA GPU of a compute capability, such as "8.6", can do."""

from typing import NamedTuple

from lanewise.ir.errors import ArgumentError
from lanewise.tvm.aliasing import missing


class Capability(NamedTuple):
    major: int
    minor: int


def parse_compute_version(compute_version: str) -> Capability:
    major, _, minor = str(compute_version).partition(".")
    if not (major.isdigit() and minor.isdigit()):
        raise ArgumentError(f"compute_version is {compute_version!r}, but must be like '8.6'")
    return Capability(int(major), int(minor))


def have_fp16(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (5, 3)


def have_int8(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (6, 1)


def have_tensorcore(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (7, 0)


def have_bf16(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (8, 0)


def have_fp8(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (8, 9)


__getattr__ = missing(__name__)

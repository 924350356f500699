"""OpenCL C, CUDA C and HIP."""

from __future__ import annotations

from typing import ClassVar

from lanewise.codegen.source.generator import Generator
from lanewise.ir.expressions import Expr
from lanewise.ir.memory import Buffer

_SIGNED = {"int8": "char", "int16": "short", "int32": "int", "int64": "long"}
_OTHERS = {"bool": "bool", "float32": "float", "float64": "double"}


class OpenClGenerator(Generator):
    prelude = """\
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
float half_to_float(ushort bits) { return vload_half(0, (half *)&bits); }
ushort float_to_half(float x) { ushort bits; vstore_half_rte(x, 0, (half *)&bits); return bits; }
"""
    types: ClassVar = {
        **_SIGNED,
        **{f"u{name}": f"u{spelling}" for name, spelling in _SIGNED.items()},
        **_OTHERS,
    }
    intrinsics: ClassVar = {
        "block_index": "get_group_id(0)",
        "thread_index": "get_local_id(0)",
        "barrier": "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
        "popcount": "popcount({})",
        "abs": "abs({})",
        "view": "as_{2}({0})",
        "lane": "{}.s{:x}",
        "long": "L",
    }
    head = "__kernel __attribute__((reqd_work_group_size({1}, 1, 1)))\nvoid {0}({2})"
    global_space, single_suffix = "__global ", ""

    def shared(self, buffer: Buffer) -> str:
        return f"__local {self.array(buffer, self.kernel.shared[buffer].elements)}"

    def wide_type(self, node: Expr) -> str:
        return f"{self.type(node.dtype)}{node.lanes}"

    def wide_value(self, node: Expr, lanes: list[str]) -> str:
        return f"({self.wide_type(node)})({', '.join(lanes)})"


_CUDA_TYPES = """\
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64;
template <class T, int N> struct alignas(sizeof(T) * N) Wide { T lanes[N]; };
template <class To, class From> __device__ inline To view(From x) {
  To y; memcpy(&y, &x, sizeof y); return y;
}
"""
_PLAIN_HALVES = """\
__device__ inline float half_to_float(u16 bits) { return view<_Float16>(bits); }
__device__ inline u16 float_to_half(float x) { return view<u16>((_Float16)x); }
"""


class CudaGenerator(Generator):
    """CUDA C that includes no header, since NVRTC finds none by default."""

    prelude = f"""{_CUDA_TYPES}\
extern __shared__ __attribute__((aligned(16))) char block_memory[];
#ifdef __CUDA_ARCH__
__device__ inline float half_to_float(u16 bits) {{
  float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x;
}}
__device__ inline u16 float_to_half(float x) {{
  u16 bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits;
}}
#else
{_PLAIN_HALVES}#endif
"""
    types: ClassVar = {
        **{
            f"{kind}{bits}": f"{kind[0]}{bits}"
            for kind in ("int", "uint")
            for bits in (8, 16, 32, 64)
        },
        **_OTHERS,
    }
    intrinsics: ClassVar = {
        "block_index": "blockIdx.x",
        "thread_index": "threadIdx.x",
        "barrier": "__syncthreads();",
        "exchange": "__shfl_xor_sync(0xffffffff, {}, (int){})",
        "popcount": "__popcll({})",
        "view": "view<{2}, {1}>({0})",
        "lane": "{}.lanes[{}]",
        "long": "LL",
    }
    head = 'extern "C" __global__ __launch_bounds__({1})\nvoid {0}({2})'

    def shared(self, buffer: Buffer) -> str:
        kind, start = self.stored_type(buffer.dtype), self.kernel.shared[buffer].start
        return f"{kind} *{self.name(buffer)} = ({kind} *)(block_memory + {start});"

    def wide_type(self, node: Expr) -> str:
        return f"Wide<{self.type(node.dtype)}, {node.lanes}>"

    def wide_value(self, node: Expr, lanes: list[str]) -> str:
        typed = (self.cast(lane, node.dtype) for lane in lanes)
        return f"{self.wide_type(node)}{{{{{', '.join(typed)}}}}}"


class Hip(CudaGenerator):
    prelude = (
        "#include <hip/hip_runtime.h>\n#pragma clang fp contract(off)\n"
        + _CUDA_TYPES
        + _PLAIN_HALVES
    )
    intrinsics: ClassVar = {**CudaGenerator.intrinsics, "exchange": "__shfl_xor({}, (int){})"}

    def shared(self, buffer: Buffer) -> str:
        return f"__shared__ {self.array(buffer, self.kernel.shared[buffer].elements)}"

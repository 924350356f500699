"""The CPUs and GPUs that lanewise generates code for.

A CPU's target is a level of an architecture, not a model of chip: it is chosen by feature flags,
since hypervisors misname their CPUs, and machines of one level share cached code.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from lanewise.codegen.choices import Choices, TuningSite
from lanewise.ir.groups import Group
from lanewise.passes.capabilities import Capabilities


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str
    llvm_cpu: str
    features: tuple[str, ...]
    vector_bytes: int
    registers: int
    group: Group | None = None  # For a GPU.
    # They choose among kernels and never change one, so a kernel's identity leaves them out.
    choices: Choices | None = field(default=None, compare=False, repr=False)

    def with_choices(self, choices: Choices | None) -> Target:
        return replace(self, choices=choices) if choices else self

    def layer(self, description: str) -> TuningSite:
        """The tuning choices of the operator that has this description."""
        return TuningSite(description, self.choices)

    def has(self, feature: str) -> bool:
        return feature in self.features

    @property
    def is_source(self) -> bool:
        """Whether a whole function becomes text, for some other compiler."""
        return self.name in SOURCE_TARGETS

    @property
    def capabilities(self) -> Capabilities:
        if self.group:
            return Capabilities(
                rounding=self.has("rounding"),
                float16_conversion=self.has("half-conversion"),
                masked_load_bits=(),
                masked_store_bits=(),
                fused_multiply_add=self.architecture != "vulkan",  # WGSL's fma may round twice.
            )
        masked = (8, 16, 32, 64) if self.has("avx512bw") else ()
        return Capabilities(
            rounding=self.has("sse4.1") or self.has("neon"),
            float16_conversion=self.has("f16c") or self.has("neon"),
            masked_load_bits=masked or ((32, 64) if self.has("avx2") else ()),
            masked_store_bits=masked,  # AVX2 has some, but they are microcoded on AMD.
            fused_multiply_add=self.has("fma") or self.has("neon"),
        )

    @property
    def shuffle_bytes(self) -> int:
        """The widest span within which any shuffle of two vectors is one cheap instruction."""
        return 64 if self.has("avx512f") else 16


_V1 = ("sse2",)
_V2 = (*_V1, "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16", "sahf")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_ICELAKE = (*_V4, "avx512vnni", "avx512vbmi", "avx512vbmi2", "avx512vpopcntdq")

# Within an architecture, each level is better than those before it.
TARGETS = (
    Target("x86-64", "x86_64", "x86-64", _V1, 16, 16),
    Target("x86-64-v2", "x86_64", "x86-64-v2", _V2, 16, 16),
    Target("x86-64-v3", "x86_64", "x86-64-v3", _V3, 32, 16),
    Target("x86-64-v3-vnni", "x86_64", "x86-64-v3", (*_V3, "avxvnni"), 32, 16),
    Target("x86-64-v4", "x86_64", "x86-64-v4", _V4, 64, 32),
    Target("x86-64-v4-vnni", "x86_64", "x86-64-v4", (*_V4, "avx512vnni"), 64, 32),
    Target("x86-64-v4-vbmi", "x86_64", "x86-64-v4", _ICELAKE, 64, 32),
    Target("aarch64", "aarch64", "generic", ("neon",), 16, 32),
    Target("aarch64-dotprod", "aarch64", "generic", ("neon", "dotprod"), 16, 32),
)

# Source has no vectors, so kernels are traced at the narrowest width that they all support.
SOURCE_TARGETS = {name: Target(name, name, "", (), 16, 16) for name in ("c", "hls")}

# LLVM's names for the CPUs of each level. A final * stands for any ending.
_MODELS = {
    "x86-64": "core2 penryn nocona k8* opteron* athlon64* amdfam10 barcelona atom bonnell btver1",
    "x86-64-v2": "nehalem corei7* westmere sandybridge ivybridge core-avx-i silvermont slm "
    "goldmont* tremont btver2 bdver1 bdver2 bdver3",
    "x86-64-v3": "haswell core-avx2 broadwell skylake knl knm bdver4 znver1 znver2 znver3",
    "x86-64-v3-vnni": "alderlake raptorlake meteorlake arrowlake* lunarlake pantherlake gracemont "
    "sierraforest grandridge clearwaterforest",
    "x86-64-v4": "skylake-avx512 skx cannonlake",
    "x86-64-v4-vnni": "cascadelake cooperlake",
    "x86-64-v4-vbmi": "icelake-* tigerlake rocketlake sapphirerapids emeraldrapids "
    "graniterapids* diamondrapids znver4 znver5",
    "aarch64": "arm64 cortex-a* apple-* a64fx thunderx*",
    "aarch64-dotprod": "cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-x* "
    "neoverse-* apple-m* ampere1* grace oryon-1",
}


def target_named(name: str) -> Target:
    """The level with this name, or the level of the CPU that LLVM calls so."""
    for target in reversed(TARGETS):
        for model in (target.name, *_MODELS[target.name].split()):
            if name == model or (model.endswith("*") and name.startswith(model[:-1])):
                return target
    levels = ", ".join(target.name for target in TARGETS)
    raise ValueError(f"unknown CPU {name!r}: give an LLVM CPU name such as haswell, or {levels}")


def gpu_target(kind: str, model: str, group: Group, *features: str) -> Target:
    """`kind` is the language, and `model` the device or its architecture."""
    return Target(f"{kind} on {model}", kind, model, features, 16, 32, group)


def nvidia_target(kind: str, model: str = "sm_90", shared_bytes: int = 48 << 10) -> Target:
    return gpu_target(kind, model, Group(1024, shared_bytes, 32), *C_FEATURES, "float64")


def amd_target(model: str = "gfx90a") -> Target:
    return gpu_target("rocm", model, Group(1024, 64 << 10, 64), *C_FEATURES, "float64")


# The AMD GPUs whose wavefronts are always 64 wide.
AMD_MODELS = ("gfx900", "gfx906", "gfx908", "gfx90a", "gfx942", "gfx950")
C_FEATURES = ("rounding", "half-conversion", "wide-access")

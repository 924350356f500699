"""What the passes need to know about a target."""

from typing import NamedTuple


class Capabilities(NamedTuple):
    """What a target has instructions for. The passes expand the rest."""

    rounding: bool
    float16_conversion: bool
    masked_load_bits: tuple[int, ...]  # Element widths.
    masked_store_bits: tuple[int, ...]
    fused_multiply_add: bool = False  # Whether `multiply_add` is sure to round once.

"""The primitive that samples from logits."""

from __future__ import annotations

from lanewise.graph.definitions import implements, options_as_operator, primitive
from lanewise.graph.types import INT64, TensorType
from lanewise.ops.ordering.sampling import Sample


@primitive(None)
def SAMPLE(logits: TensorType, *others: TensorType, options: Sample) -> TensorType:
    """One index from each row. Its draws are those of its kernel, which is its only definition."""
    return TensorType(logits.shape[:-1], INT64)


implements(SAMPLE)(options_as_operator)

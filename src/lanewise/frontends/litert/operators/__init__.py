"""Each operator's translation, in files by family. Importing one fills the registry."""

from lanewise.frontends.litert.operators import (  # noqa: F401
    control,
    detection,
    elementwise,
    indexing,
    int16_tables,
    landmarks,
    products,
    recurrent,
    reductions,
    resizing,
    shapes,
    slices,
    sources,
    windows,
)

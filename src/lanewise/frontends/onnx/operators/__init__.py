"""Each operator's translation, in files by family. Importing one fills the registry."""

from lanewise.frontends.onnx.operators import (  # noqa: F401
    attention,
    control,
    elementwise,
    indexing,
    norms,
    products,
    random,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    sources,
    windows,
)

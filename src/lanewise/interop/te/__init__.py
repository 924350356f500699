"""The graph's operations as tensor expressions, so that no operator is defined twice.

| File | What it does |
|---|---|
| `derivations.py` | Applies a function of graph values to tensors |
| `computes.py` | Translates the graph's primitives into stages that users can schedule |
| `indices.py` | The index arithmetic of views and reshapes |
| `kernels.py` | Replaces those stages, in a schedule, with the graph compiler's kernels |
"""

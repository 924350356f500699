"""Turns the executable of a model or a jitted function into a module that needs no Python.

| File | What it makes |
|---|---|
| `interface.py` | The arrays and sizes that a caller passes |
| `bounds.py` | The most that a size can be, where it depends on data |
| `kernels.py` | One function for each distinct kernel, with its scratch in the workspace |
| `weights.py` | One copy of each constant |
| `placeholders.py` | The place for them in an object file |
| `hosts.py` | The runtime's host function, on the caller's memory |
| `entries.py` | The public functions, which check sizes and lay out the workspace |
| `native.py`, `portable.py` | The module, as object code or as C |
| `modules.py` | The choice between those |
"""

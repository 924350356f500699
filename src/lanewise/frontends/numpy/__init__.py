"""`lw.jit`: runs a Python function on stand-ins for its arrays, and compiles what it did."""

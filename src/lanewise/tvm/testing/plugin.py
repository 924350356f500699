"""`tvm.testing.plugin`, which a `conftest.py` may name. pytest loads the real one only once."""

pytest_plugins = ["lanewise.tvm.plugin"]

"""The `com.microsoft` operators that optimised transformer files hold."""

from lanewise.frontends.onnx.operators.microsoft import attention, fused, grouped  # noqa: F401

"""The `com.microsoft` operators that optimised and quantized files hold."""

from lanewise.frontends.onnx.operators.microsoft import attention, fused, grouped, quantized  # noqa: F401

"""The few operations that every graph comes down to, and that every device has kernels for."""

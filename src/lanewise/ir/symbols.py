"""The names by which generated code and the runtime find each other. Saved files hold them."""

KERNEL_SYMBOL = "lanewise_kernel"
PARALLEL_FOR = "lanewise_parallel_for"

"""What compiled kernels run on: the linker, the cache, the thread pool and the entry."""

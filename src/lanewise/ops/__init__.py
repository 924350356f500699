"""The operators. Each sees only descriptions of arrays, and answers with a kernel to launch."""

"""Softmax, log-softmax and log-sum-exp: one formula, and a kernel for each regime of shapes."""

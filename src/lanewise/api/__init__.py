"""The public functions: check the arguments, then dispatch on the kind of array."""

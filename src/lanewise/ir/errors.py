"""The errors of building and calling a kernel. Each is also the built-in that one would expect."""


class Error(RuntimeError):
    """Anything that lanewise refuses in a user's kernel, or in a call to one."""


class ProgramError(Error, ValueError):
    """A kernel, a tensor expression or a schedule is illegal."""


class BoundsError(Error, IndexError, ValueError):
    """An index is outside its array."""


class ArgumentError(Error, ValueError):
    """An argument has the wrong value or shape."""


class ArgumentTypeError(Error, TypeError):
    """An argument has the wrong type, or there are too many or too few."""


# What a failed check can raise, by the name that compiled code stores.
FAILURES: dict[str, type[Exception]] = {
    "IndexError": BoundsError,
    "ValueError": ArgumentError,
    "MemoryError": MemoryError,
}

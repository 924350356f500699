"""LiteRT's spellings, so that `from lanewise.litert import Interpreter` takes its place."""

from lanewise.litert.interpreter import Interpreter, OpResolverType, SignatureRunner

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner"]

"""The one PTX parser, and what can be read from its tree."""

from kernellab.ptx.parser import parse

__all__ = ["parse"]

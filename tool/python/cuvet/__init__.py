"""Names parts of a program for cuvet, which records CUDA programs and finds their faults."""

from cuvet._shim import range

__all__ = ["range"]

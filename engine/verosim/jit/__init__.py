"""The numba dialect of the kernels: decorators, spans, structs, intrinsics and basic data structures."""

"""The thread pool and the call entry, and the linking of kernels beside them."""

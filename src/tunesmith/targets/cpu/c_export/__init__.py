"""A kernel as an object file and a header for C programs."""

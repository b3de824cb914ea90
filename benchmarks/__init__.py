"""Times Tunesmith beside TVM, the libraries and the limits of the machine."""

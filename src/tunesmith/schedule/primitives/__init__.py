"""The primitives of a schedule, in a file for each family."""

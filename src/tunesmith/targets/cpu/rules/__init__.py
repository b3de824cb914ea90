"""The rules and postprocessors of a CPU's design space."""

"""The rules that make the design spaces of a GPU."""

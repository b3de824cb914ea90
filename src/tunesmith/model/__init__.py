"""Whole models: import, the graph and its passes, and compiled programs."""

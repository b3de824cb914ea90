"""Estimates how long a schedule takes on a GPU, from its state alone."""

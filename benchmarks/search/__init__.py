"""How fast and how repeatable the search is. `python -m benchmarks.search` runs the checks."""

"""Pure functions from stages to stages, which primitives apply.

They are memoised, so that candidates share their stages, and all that is worked out about those.
"""

"""Checks of the database under crashes, rival writers and size. Each module is a script."""

from stand_in import gpu  # noqa: F401

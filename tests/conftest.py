import ml_dtypes  # noqa: F401 (tests name bfloat16 to NumPy)
from stand_in import gpu  # noqa: F401

"""CPUs: their rules, formula and code, and how that code is called."""

# That package shows our rules to users, and our rules build on it. So it must be begun first.
import tunesmith.dlight  # noqa: F401

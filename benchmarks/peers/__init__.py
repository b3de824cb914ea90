"""The other contenders, each of which runs in a process of its own interpreter."""

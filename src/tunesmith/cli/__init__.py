"""The `tunesmith` command."""

from tunesmith.cli.command import main

__all__ = ["main"]

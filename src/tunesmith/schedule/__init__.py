"""Schedules: their state, their primitives and their traces."""

from tunesmith.schedule.schedule import Schedule
from tunesmith.schedule.trace import Handle, Trace

__all__ = ["Handle", "Schedule", "Trace"]

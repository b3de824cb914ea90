"""Schedules: their state, their primitives, their views and their traces."""

from tunesmith.schedule.schedule import Schedule
from tunesmith.schedule.state import INLINE, ROOT
from tunesmith.schedule.trace import Handle, Trace
from tunesmith.schedule.views import BlockView, LoopView

__all__ = ["INLINE", "ROOT", "BlockView", "Handle", "LoopView", "Schedule", "Trace"]

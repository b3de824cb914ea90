"""The entry points: tune a workload, measure a schedule, and get the best one back."""

from tunesmith.tuning.progress import Callback, Status
from tunesmith.tuning.serving import compile, replay
from tunesmith.tuning.tuner import TuneResult, measure, tune

__all__ = ["Callback", "Status", "TuneResult", "compile", "measure", "replay", "tune"]

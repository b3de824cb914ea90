"""The entry points: tune a workload, measure a schedule, and get the best one back."""

from tunesmith.tuning.api import measure, tune, tune_many
from tunesmith.tuning.progress import Callback, Status
from tunesmith.tuning.results import TuneResult
from tunesmith.tuning.serving import compile, replay

__all__ = ["Callback", "Status", "TuneResult", "compile", "measure", "replay", "tune", "tune_many"]

"""The exceptions that Tunesmith raises."""


class TunesmithError(Exception):
    """The base of every error of Tunesmith's own."""


class WorkloadError(TunesmithError):
    """A computation is not well defined."""


class ScheduleError(TunesmithError):
    """A schedule primitive or a trace was refused."""


class DatabaseError(TunesmithError):
    """A database cannot be read or written."""


class NoRecordError(TunesmithError):
    """The database holds no usable record for a workload and target."""


class ConfigError(TunesmithError):
    """A config file, an option or a target is wrong."""


class ModelError(TunesmithError):
    """A model's file cannot be read, or its operators cannot be run."""


class DeviceError(TunesmithError):
    """There is no driver or no device, or a device refuses what was asked of it."""


class EmulationError(TunesmithError):
    """An emulated kernel has a race, a divergent barrier or a bad access."""

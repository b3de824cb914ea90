"""Records of measured programs, and the databases that keep them."""

from tunesmith.database.base import Database, Holding, MemoryDatabase
from tunesmith.database.entries import Entry, Failure, Placing, Pruned, Record, Verdict
from tunesmith.database.files import JSONDatabase
from tunesmith.database.history import History

__all__ = [
    "Database",
    "Entry",
    "Failure",
    "History",
    "Holding",
    "JSONDatabase",
    "MemoryDatabase",
    "Placing",
    "Pruned",
    "Record",
    "Verdict",
]

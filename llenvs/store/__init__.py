"""The SQLite file behind runs, logs and caches. It holds plain records and knows nothing of what they mean."""

from llenvs.store.records import CallRecord, SignalRecord, StepRecord
from llenvs.store.schema import StoreError, connect
from llenvs.store.writer import Store

__all__ = ["CallRecord", "SignalRecord", "StepRecord", "Store", "StoreError", "connect"]

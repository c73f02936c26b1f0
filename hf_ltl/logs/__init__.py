"""Reading, writing and chronological splitting of event logs."""

from hf_ltl.logs.dataset import get_traces
from hf_ltl.logs.event_log import EventLog
from hf_ltl.logs.options import LogOptions
from hf_ltl.logs.reading import load_log, read_log
lazy from hf_ltl.logs.saving import save_log
lazy from hf_ltl.logs.splitting import split_log

__all__ = ["EventLog", "LogOptions", "get_traces", "load_log", "read_log", "save_log", "split_log"]

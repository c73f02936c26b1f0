"""`hf-ltl serve`: predictions over HTTP, and a worklist that follows a log file. It needs the extra `serve`."""

from hf_ltl.serving.server import serve

__all__ = ["serve"]

"""The worklist: predictions rendered as a workbook, a CSV file, an HTML page or terminal output."""

from hf_ltl.reports.worklist import Worklist

__all__ = ["Worklist"]

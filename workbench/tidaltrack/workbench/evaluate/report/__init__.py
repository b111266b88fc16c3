"""The session report. docs/report.md defines each figure."""

from tidaltrack.workbench.evaluate.report.summary import write_report

__all__ = ["write_report"]

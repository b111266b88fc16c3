"""Processes that connect tidaltrack to other programs in a department."""

"""Printable pages and their charts, for the reports and for `qa`. Nothing here knows what a figure means."""

"""Teach a network to find one patient's target in one view."""

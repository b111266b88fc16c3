"""Decide from the evidence whether the beam may be on."""

"""Measure a room's geometry from images of balls at known places."""

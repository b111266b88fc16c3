"""Weigh the sightings of one tumour, estimate its position with a bound, and forecast it."""

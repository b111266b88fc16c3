"""Learns one patient from their planning CT and their rehearsal."""

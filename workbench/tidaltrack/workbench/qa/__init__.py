"""Commissioning with simulated sessions, and the daily check of the room's geometry with a ball bearing."""

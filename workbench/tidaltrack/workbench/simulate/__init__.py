"""Simulated patients and treatment sessions, for the demo, dry runs and commissioning."""

"""Turns a MODEL into a BUNDLE, and checks that it still tracks."""

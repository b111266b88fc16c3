"""Turns a MODEL into a BUNDLE, and checks that it still tracks."""

import tidaltrack.runtime  # noqa: F401  It turns off onnxruntime's telemetry, which only works before that is imported.

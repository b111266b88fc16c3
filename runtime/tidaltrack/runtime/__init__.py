"""What runs in the treatment room: frames and markers in, decisions out."""

import os

# onnxruntime reports usage over the network unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

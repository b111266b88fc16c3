"""Forecast the tumour from its measured positions and the breathing markers, learning as they arrive."""

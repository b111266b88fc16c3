"""Forecast the tumour from its measured positions and the breathing markers, with a TCN."""

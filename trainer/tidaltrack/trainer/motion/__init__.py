"""Learn a patient's breathing from a rehearsal, and compare the forecasts on it."""

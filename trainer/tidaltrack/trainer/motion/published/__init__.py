"""The published TCN and LSTM, which see only the markers. They are kept for comparison, and never track."""

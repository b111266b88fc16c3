"""Put events in order, clean the markers, and keep what is true of the room. It knows nothing of the tumour."""

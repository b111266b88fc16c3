"""Make the weights that every patient's segmenter starts from."""

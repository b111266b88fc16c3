"""Weigh what the images and the markers show, and name what is wrong with them."""

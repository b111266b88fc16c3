"""From the pixels of one view to where the target is in it."""

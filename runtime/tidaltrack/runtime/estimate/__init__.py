"""Turn rays into a position with its error, whichever views they come from."""

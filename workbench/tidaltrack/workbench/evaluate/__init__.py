"""Judge a session, against the truth where there is one, and write the result as a page."""

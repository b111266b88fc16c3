"""Judge a session or a course, against the truth where there is one, and report on it."""

"""Train, track and score many patients, and report on them under study names. docs/study.md describes it."""

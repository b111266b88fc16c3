"""Feed a daemon from the folders that a frame grabber fills. docs/linac.md gives the rules."""

"""A local, read-only page that shows what a running daemon sees and decides."""

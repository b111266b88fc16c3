"""The live shell around the tracker: sockets, the clock and sessions."""

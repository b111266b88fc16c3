"""Keep which faults stand, and decide whether the beam may be on. It changes nothing in an earlier stage."""

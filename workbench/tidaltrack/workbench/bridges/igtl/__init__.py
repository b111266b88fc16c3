"""Speak OpenIGTLink to viewers and imagers, and the public protocol to the daemon."""

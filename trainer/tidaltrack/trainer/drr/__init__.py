"""Digitally reconstructed radiographs: a plain ray caster, and the fast path that training uses."""

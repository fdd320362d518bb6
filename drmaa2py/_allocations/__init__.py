"""Holding machines, and running steps on them."""

"""Chooses the values of N that a case runs at."""

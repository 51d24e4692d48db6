"""Compares what a call left with its expectation, and says what went wrong."""

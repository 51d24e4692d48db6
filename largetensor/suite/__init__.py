"""Chooses cases from the catalog, and runs them under pytest."""

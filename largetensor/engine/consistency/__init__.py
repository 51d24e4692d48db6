"""Compares several implementations of one operator."""

"""Turns a failure into a script that needs only the library under test."""

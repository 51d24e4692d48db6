"""Measures `lt.check` by mutation: narrow one integer of a kernel, and see whether it is caught."""

"""Chooses input values under which a wrap, a lost tail or a narrow total changes the result."""

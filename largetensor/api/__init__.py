"""The functions that run checks. Each makes a case of its arguments, for the engine."""

"""Results, as files and for the terminal."""

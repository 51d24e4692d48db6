"""What the outputs should be: a closed form, or the same kernel on small slices."""

"""What a user sets: the options, and the files that hold them."""

"""What a backend can do beyond its core. Each has defaults that suit a library without it."""

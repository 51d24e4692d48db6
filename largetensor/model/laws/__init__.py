"""Each law derives the closed form of a family of operators from that of its inputs."""

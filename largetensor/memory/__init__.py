"""Where tensors live: mocked memory, physical memory, and the room that a machine has."""

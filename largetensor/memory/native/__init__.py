"""The C core of mocked memory, and how it is built."""

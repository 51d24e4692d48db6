"""The part of a scan that runs inside each Python process of the user's command.

It imports no array library of its own accord, and nothing that it does may reach the command.
"""

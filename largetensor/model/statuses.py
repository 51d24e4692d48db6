"""The exit statuses of the commands."""

AS_EXPECTED, FAILED, BAD_USAGE, NOTHING_RAN, INTERRUPTED, PIPE_CLOSED = 0, 1, 2, 5, 130, 141

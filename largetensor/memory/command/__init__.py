"""`largetensor exec`: any command, with its large allocations on mocked memory."""

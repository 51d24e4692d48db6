"""`largetensor scan`: records the small calls that a command makes, and checks them large."""

"""Where every program of a launch reads and writes, worked out without running them.

`trace` turns a kernel's integer arithmetic into formulas in the program's id, the loops' iterations
and the lanes of a block. `intervals` bounds a formula over whole ranges of those, and `search`
splits the ranges until it has found a program, or ruled them all out.
"""

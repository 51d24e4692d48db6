"""Frames that a crash in a test's own C kernel does not have."""

import pytest

from largetensor.engine.worker import native_stack


@pytest.mark.parametrize(
    ("frame", "shown"),
    [
        ("[0x7f00]", "0x7f00 in generated code"),
        ("/gone/libk.so(+0x1a0)[0x7f00]", "+0x1a0 in libk.so"),
        (f"/gone/libk.so({'k' * 200}+0x10)[0x7f00]", f"{'k' * 117}... in libk.so"),
    ],
)
def test_a_frame_without_a_short_name(frame, shown):
    output = f"before\n<native stack>\n/gone/libc.so.6(+0x1)[0x10]\n{frame}\n</native stack>\nafter"
    lines, rest = native_stack.split(output)
    assert (lines[1:], rest) == ([f"  #0 {shown}"], "before\nafter")

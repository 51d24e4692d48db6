"""From one small call to large checks: what grows with each axis, and how the result follows."""

"""How a stand-alone script, which cannot import largetensor, speaks to a library."""

from typing import NamedTuple


class Spelling(NamedTuple):
    """Source text. `{}` stands for a value, and NumPy is imported as `np`."""

    modules: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()  # statements before the first array is made
    from_numpy: str = "{}"
    copies: bool = False  # whether that takes as much memory again
    finish: str = ""  # a statement that waits for `result`
    to_numpy: str = "{}"  # where the library's own indexing may break too
    # Defines `pull_back(function, inputs, cotangents)`, which gives the inputs' gradients.
    pull_back: str = ""
    copies_back: bool = False  # whether `to_numpy` takes as much memory again
    stages: bool = False  # whether `from_numpy` takes as much yet again while it runs

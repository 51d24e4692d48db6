"""Compresses an array that has many values but few distinct rows, as the core of an image has."""

import base64
import textwrap

from largetensor.engine.repro.arrays import WIDTH, NotPortable, require_few
from largetensor.model.dtypes import Array
from largetensor.model.quantities import KIB, MIB, format_bytes

MOST_UNPACKED = 2**11  # values, which leaves room for several arrays in a results file's script
MODULES = ("base64", "lzma")
_LONGEST = 512 * KIB

UNPACK = '''\
def unpack(dtype, shape, text):
    """An array that has too many values to list."""
    return np.frombuffer(lzma.decompress(base64.b64decode(text)), dtype).reshape(shape).copy()'''


def packed(array: Array) -> str:
    """A call of `UNPACK`."""
    import lzma  # some builds of Python lack it, and only this needs it

    require_few(array.size, array.shape)
    plain = array.astype(array.dtype.newbyteorder("="), copy=False).tobytes()
    # The usual preset gives up on long matches, and takes up to four times the text.
    compressor, data = lzma.LZMACompressor(preset=lzma.PRESET_DEFAULT | lzma.PRESET_EXTREME), b""
    for start in range(0, len(plain), MIB):  # in steps, to give up early
        data += compressor.compress(plain[start : start + MIB])
        if len(data) > _LONGEST:
            raise NotPortable(
                f"an array of shape {array.shape} would take over {format_bytes(_LONGEST)} of "
                "text, even if compressed"
            )
    text = base64.b64encode(data + compressor.flush()).decode()
    lines = textwrap.indent("\n".join(textwrap.wrap(text, WIDTH)), "    ")
    return f'unpack("{array.dtype.name}", {array.shape}, """\n{lines}\n""")'

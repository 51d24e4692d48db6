"""The result of a small run, and the file that keeps it."""

import hashlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from largetensor.model.dtypes import Array, DType, as_bits, parse_dtype
from largetensor.model.errors import UsageError
from largetensor.model.palette import PATTERN_VERSION, PATTERN_VERSIONS

FORMAT = 1
_KIND = "largetensor consistency result"

Path = str | os.PathLike[str]


class VariantResult(NamedTuple):
    variant: str
    precision: DType | None  # of its inputs
    outputs: dict[str, Array]
    gradients: dict[str, Array]


def fingerprint(inputs: Iterable[Array], seed: int) -> str:
    """The seed counts too, since it gives the cotangents."""
    digest = hashlib.sha256(str(seed).encode())
    for values in inputs:
        digest.update(f"{values.dtype.name}{values.shape}".encode() + values.tobytes())
    return digest.hexdigest()


def save(path: Path, result: VariantResult, inputs: str) -> None:
    arrays = {**result.outputs, **result.gradients}
    header = {
        "kind": _KIND,
        "format": FORMAT,
        "pattern_version": PATTERN_VERSION,
        "inputs": inputs,
        "variant": result.variant,
        "precision": None if result.precision is None else result.precision.name,
        "outputs": {name: each.dtype.name for name, each in result.outputs.items()},
        "gradients": {name: each.dtype.name for name, each in result.gradients.items()},
    }
    partial = f"{os.fspath(path)}.{os.getpid()}.partial"
    try:
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("header.json", json.dumps(header, indent=1))
            for name, values in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, as_bits(values), allow_pickle=False)
        os.replace(partial, path)
    except OSError as error:
        if os.path.exists(partial):
            os.remove(partial)
        raise UsageError(f"cannot save the result to {path}: {error.strerror}") from error


def _read(archive: zipfile.ZipFile, path: Path, inputs: str) -> VariantResult:
    header = json.loads(archive.read("header.json"))
    if header["kind"] != _KIND:
        raise KeyError("kind")
    for key, readable in (("format", (FORMAT,)), ("pattern_version", PATTERN_VERSIONS)):
        if header[key] not in readable:
            raise UsageError(
                f"{path} has {key.replace('_', ' ')} {header[key]}, but this largetensor has "
                f"{readable[-1]}. Save it again with save="
            )
    if header["inputs"] != inputs:
        raise UsageError(f"{path} was saved for other inputs or another seed. Save it again")

    def arrays(part: str) -> dict[str, Array]:
        found = {}
        for name, dtype in header[part].items():
            with archive.open(f"{name}.npy") as member:
                found[name] = np.load(member, allow_pickle=False).view(parse_dtype(dtype))
        return found

    precision = None if header["precision"] is None else parse_dtype(header["precision"])
    name = f"{header['variant']}, as saved in {path}"
    return VariantResult(name, precision, arrays("outputs"), arrays("gradients"))


def load(path: Path, inputs: str) -> VariantResult:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive, path, inputs)
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"cannot read a result from {path}: {error.strerror or error}") from error
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError),
        *(KeyError, TypeError, ValueError, AttributeError),
    ) as error:
        raise UsageError(
            f"{path} is not a result that lt.check_consistency saved, or is cut short or damaged"
        ) from error

"""`save`, `load` and `open_checkpoint`: pytrees in safetensors files."""

from __future__ import annotations

import types
from collections.abc import Container, Iterator, Mapping
from typing import Any, Self

import numpy as np

from tracer.engines.xla.shardings import is_device_array
from tracer.errors import TracerTypeError
from tracer.interop.exchange import from_dlpack, has_dlpack, is_pandas
from tracer.spec import Array
from tracer.storage.archive import Archive, ArrayInfo, write_archive
from tracer.storage.errors import BadFile, Malformed, brief, naming
from tracer.storage.header import METADATA, is_storable
from tracer.storage.locations import Options, Url
from tracer.storage.structures import dotted, encode_structure, leaf_paths, rebuild
from tracer.storage.values import decode_value, encode_value, too_deep
from tracer.tensor import Tensor, reveal
from tracer.values import trees


def save(url: Url, tree: Any, *, storage_options: Options = None) -> None:
    """Write a pytree to a safetensors file. If the save fails or is killed, the previous file stays whole.

    Parameters
    ----------
    url : str or path
        A local path, or a URL of any file system that fsspec knows, such as `s3://bucket/key`.
    tree
        Its leaves are arrays, numbers, strings and bytes. Each array is named by its dotted path.
    storage_options : dict, optional
        Passed to the file system: credentials, an endpoint.
    """
    try:
        leaves, structure = trees.flatten(tree)
    except RecursionError:
        raise too_deep() from None
    containers = encode_structure(structure)
    arrays: dict[str, Array] = {}
    encoded = []
    for path, leaf in zip(leaf_paths(structure), leaves, strict=True):
        where = f"`{dotted(path)}`" if path else "the value"
        leaf = reveal(leaf, "a file") if type(leaf) is Tensor else leaf
        if (array := _as_array(leaf, where)) is None:
            encoded.append(encode_value(leaf, where))
        else:
            arrays[name := _unused(_name(path), arrays)] = array
            encoded.append(["scalar" if isinstance(leaf, np.generic) else "array", name])
    write_archive(url, storage_options, "checkpoint", {"structure": containers, "leaves": encoded}, arrays)


def _as_array(leaf: Any, where: str) -> Array | None:
    if is_pandas(leaf) or (isinstance(leaf, np.ndarray) and type(leaf) not in (np.ndarray, np.memmap)):
        raise TracerTypeError(
            f"{where} is a {type(leaf).__name__}, of which a checkpoint would keep only the values.",
            "Save np.asarray of it if the values are enough, or else its parts as arrays.",
        )
    if has_dlpack(leaf):
        leaf = from_dlpack(leaf)
    elif not (isinstance(leaf, np.ndarray | np.generic) or is_device_array(leaf)):
        return None
    if not (isinstance(leaf.dtype, np.dtype) and is_storable(leaf.dtype)):
        raise TracerTypeError(
            f"{where} has dtype {leaf.dtype}, which a checkpoint cannot hold.",
            "Convert it to bools, integers, or floating-point or complex numbers of up to double precision.",
        )
    return leaf


def _name(path: tuple[Any, ...]) -> str:
    return dotted(path).encode(errors="backslashreplace").decode() if path else "value"


def _unused(stem: str, taken: Container[str]) -> str:
    """Two paths can be spelt alike: `{"a.b": x, "a": {"b": y}}`."""
    name, count = stem, 1
    while name in taken or name == METADATA:
        count += 1
        name = f"{stem}~{count}"
    return name


def load(url: Url, *, like: Any = None, storage_options: Options = None) -> Any:
    """Read the pytree that `save` wrote, or any other safetensors file as a dict of arrays.

    Parameters
    ----------
    url : str or path
    like : pytree, optional
        A tree of the same structure, which supplies its named tuples and registered classes. Without it
        they come back as tuples and dicts. For another tool's file, the tree to fill, by dotted path.
    storage_options : dict, optional

    Raises
    ------
    TracerError
        If the file is truncated, corrupt, of another format or too new, or is replaced during the read.
    """
    with open_checkpoint(url, storage_options=storage_options) as checkpoint:
        return checkpoint.load(like=like)


def open_checkpoint(url: Url, *, storage_options: Options = None) -> Checkpoint:
    """Open a safetensors file, reading only its header. The parameters are those of `load`."""
    return Checkpoint(Archive(url, storage_options))


class Checkpoint(Mapping[str, Any]):
    """An open file, as a mapping that reads an array each time one is asked for. Use it in a `with` block.

    Attributes
    ----------
    specs : mapping
        For each name, the `shape` and `dtype` of its array. An unsupported dtype is the file's code, such as `"F4"`.
    metadata : dict of str to str
        What another tool noted in the header.
    """

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self.specs: Mapping[str, ArrayInfo] = types.MappingProxyType(archive.specs)
        self.metadata = archive.metadata

    def __getitem__(self, name: str) -> Array:
        return self._archive.read([name])[name]

    def __contains__(self, name: object) -> bool:
        return name in self.specs

    def __iter__(self) -> Iterator[str]:
        return iter(self.specs)

    def __len__(self) -> int:
        return len(self.specs)

    def load(self, *, like: Any = None) -> Any:
        """The whole tree, as `tracer.load` gives it."""
        archive = self._archive
        if archive.kind is None:
            return archive.read(self) if like is None else self._fill(like)
        if archive.kind != "checkpoint":
            raise BadFile(
                f"{archive.name} holds a {archive.kind}, not a checkpoint.", "Read it with tracer.load_graph."
            )
        with naming(archive.name):
            match archive.document:
                case {"structure": structure, "leaves": list(leaves)}:
                    arrays = archive.read(self)
                    return rebuild(structure, [_decode_leaf(leaf, arrays) for leaf in leaves], like)
            raise Malformed("it is corrupt: it describes no tree")

    def _fill(self, like: Any) -> Any:
        structure = trees.flatten(like)[1]
        names = list(map(_name, leaf_paths(structure)))
        if missing := [name for name in names if name not in self]:
            raise TracerTypeError(f"`like` does not fit {self._archive.name}, which has no arrays {brief(missing)}.")
        return structure.unflatten(map(self._archive.read(names).get, names))

    def close(self) -> None:
        self._archive.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return "\n".join([f"Checkpoint {self._archive.name}", *(f"  {name}: {s}" for name, s in self.specs.items())])


def _decode_leaf(encoded: Any, arrays: Mapping[str, Array]) -> Any:
    match encoded:
        case ["array" | "scalar" as tag, str(name)] if name in arrays:
            return arrays[name][()] if tag == "scalar" else arrays[name]
    return decode_value(encoded)

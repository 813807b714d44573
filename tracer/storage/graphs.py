"""`Graph.save` and `load_graph`."""

from __future__ import annotations

import contextlib
from typing import Any

from tracer.errors import TracerValueError
from tracer.graph import Graph
from tracer.storage.archive import VERSIONS, Archive, write_archive
from tracer.storage.errors import BadFile, Malformed, naming
from tracer.storage.graph_reader import decode_graph
from tracer.storage.graph_writer import encode_graph
from tracer.storage.locations import Options, Url


def save_graph(graph: Graph, url: Url, storage_options: Options) -> None:
    document, arrays = encode_graph(graph)
    try:
        decode_graph(document, arrays, VERSIONS["graph"])
    except Malformed as error:
        raise TracerValueError(f"`{graph.name}` is not saved, because its file would not load: {error}.") from None
    write_archive(url, storage_options, "graph", document, arrays)


def load_graph(url: Url, *, like: Any = None, like_result: Any = None, storage_options: Options = None) -> Graph:
    """Read the graph that `Graph.save` wrote. It runs on any engine and can be differentiated, without its source.

    Parameters
    ----------
    url : str or path
    like, like_result : pytree, optional
        A tuple like the arguments, and a tree like the result, which supply their named tuples and
        registered classes. Without them, the graph takes and gives tuples and dicts in those places.
    storage_options : dict, optional
        Passed to the file system.

    Raises
    ------
    TracerError
        If the file is truncated, corrupt, of another format or too new, or is not a well-formed graph.
    """
    with contextlib.closing(Archive(url, storage_options)) as archive, naming(archive.name):
        if archive.kind != "graph":
            raise BadFile(f"{archive.name} holds a checkpoint, not a graph.", "Read it with tracer.load.")
        return decode_graph(archive.document, archive.read(archive.specs), archive.version, like, like_result)

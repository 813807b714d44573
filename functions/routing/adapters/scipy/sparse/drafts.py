"""LIL and DOK matrices while they hold traced entries.

They keep their entries in lists or a dict, and are filled a few at a time. A *draft* takes the place of that storage:
a matrix of positions in a pool of arrays. An assignment then only adds an array to the pool, and costs no op.
"""

from __future__ import annotations

from typing import Any, NoReturn

from tracer.errors import TracerError
from tracer.functions.state.accesses import Access
from tracer.functions.state.atoms import is_atom
from tracer.functions.state.journal import Journal
from tracer.functions.state.scope import scopes
from tracer.ops.scipy.sparse import Pool, Sparse
from tracer.tensor import Tensor


class Draft:
    def __init__(self, matrix: Any, entries: Sparse) -> None:
        self.pool = Pool(entries.dtype)
        self.positions = entries.positions(self.pool)
        self._blocks: tuple[Any, ...] = ()
        self._install(matrix)
        scope = scopes.get()
        scope.touch(matrix, _BLOCKS, self, None)
        if isinstance(scope, Journal):
            scope.recipes[id(matrix)] = matrix, _assembled, (self.positions, self.pool.blocks), {}

    def _install(self, matrix: Any) -> None:
        vars(matrix).update({name: self for name, part in vars(matrix).items() if not is_atom(part)})

    @property
    def blocks(self) -> tuple[Any, ...]:
        if len(self._blocks) != len(self.pool.blocks):
            self._blocks = tuple(self.pool.blocks)
        return self._blocks

    def put(self, matrix: Any, blocks: tuple[Any, ...]) -> None:
        """Let the matrix hold these values. If they are real, it is an ordinary one again."""
        self._blocks = self.pool.blocks[:] = blocks
        if Tensor in map(type, blocks):
            self._install(matrix)
        else:
            vars(matrix).update(vars(_assembled(self.positions, blocks)))

    def _refuse(self, *_: Any) -> NoReturn:
        raise TracerError(
            f"the storage of a `{type(self.positions).__name__}` with traced entries cannot be used directly.",
            "Subscript the matrix itself, or convert it with `.tocsr()`.",
        )

    __getitem__ = __setitem__ = __iter__ = __len__ = __array__ = get = items = keys = values = _refuse


def _assembled(positions: Any, blocks: Any) -> Any:
    pool = Pool(blocks[0].dtype)
    for block in blocks[1:]:
        pool.add(block)
    entries = Sparse.at(positions, pool)
    return entries.real(entries.data)


_BLOCKS = Access("{k}.blocks", "{o}", lambda matrix, draft, blocks: draft.put(matrix, blocks))
"""By this a scope puts real values in place of the traced ones: for a host call, and when the transform ends."""


def draft_of(matrix: Any) -> Draft | None:
    return next((part for part in vars(matrix).values() if type(part) is Draft), None)

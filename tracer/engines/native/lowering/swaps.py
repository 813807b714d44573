"""Handing a large array on to the next trip by letting two buffers change places, where a copy would cost a pass."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tracer.engines.native.ir import CACHE_LINE, INT, Buffer, Const, Index, Store, load, rounded_up

WORTH_SWAPPING = 256  # elements


class Swaps:
    def __init__(self) -> None:
        self._groups: dict[Buffer, list[Buffer]] = {}

    def moving(self, sources: Mapping[Buffer, Buffer]) -> list[Store]:
        """Give each buffer the memory of its source. A source that gets none takes what is left over."""
        moves = dict(sources)
        for place in [place for place in sources if place not in sources.values()]:
            last = place
            while last in sources:
                last = sources[last]
            moves[last] = place
        for pair in moves.items():
            group = list(dict.fromkeys(x for buffer in pair for x in self._groups.get(buffer, [buffer])))
            self._groups.update(dict.fromkeys(group, group))
        for buffer in moves:
            buffer.slot = buffer.slot or Buffer(INT, 1)
        held = {place: Buffer(INT, 1) for place in moves}
        reads = [Store(held[place], Index(), load(source.slot)) for place, source in moves.items() if source.slot]
        return reads + [Store(place.slot, Index(), load(held[place])) for place in moves if place.slot]

    def housed(self) -> Iterable[Store]:
        """Put the buffers that change places into one home, and give the statements that start them off."""
        for group in {id(group): group for group in self._groups.values()}.values():
            line = CACHE_LINE // group[0].dtype.itemsize
            room = rounded_up(group[0].size, line) + line  # one more line keeps them out of each other's sets
            home = Buffer(group[0].dtype, room * len(group))
            for position, buffer in enumerate(group):
                assert buffer.slot is not None
                buffer.home = home
                yield Store(buffer.slot, Index(), Const(position * room, INT))

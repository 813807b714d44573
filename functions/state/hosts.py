"""Host calls: calls of library code that a replay makes again, in order, with the graph's values."""

from __future__ import annotations

import contextlib
import enum
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.context import active, floor
from tracer.functions.state.accesses import Access
from tracer.functions.state.atoms import is_atom, is_number, is_numeric_array
from tracer.functions.state.building import Builder, Unbuildable, is_array
from tracer.functions.state.contents import content_of, put_back, same_content
from tracer.functions.state.journal import Journal
from tracer.functions.state.leaks import STAND_INS, Replacer
from tracer.functions.state.libraries import container_type, is_fixed
from tracer.functions.state.log import Raised, Site, is_large
from tracer.functions.state.memory import Region, has_one_value
from tracer.functions.state.places import Place
from tracer.functions.state.reach import referents
from tracer.functions.state.scope import IDLE, Scope, scopes
from tracer.functions.state.script import Segment
from tracer.handles.plain import adopt, outer_memory
from tracer.handles.views import rebind, root_of
from tracer.interop.labelled import Labelled
from tracer.interop.overrides import write
from tracer.ops.primitives.effects import host_op
from tracer.tensor import Tensor, has_derivative, is_plain, is_traced, peek
from tracer.values.text import Text

_CHANGING = frozenset(
    """
    setitem delitem iadd isub imul itruediv ifloordiv imod ipow imatmul iand ior ixor
    append extend insert pop remove clear update reverse resize setdiag
    """.split()
)


class Kind(enum.Enum):
    """What is known of a callable."""

    PURE = enum.auto()
    """It has no effect, so it may be called more often than Python would."""
    DISPLAY = enum.auto()
    """It shows its arguments and leaves them alone, so no derivative is lost in it."""
    DRAW = enum.auto()
    """It changes only its generator."""
    DRAWS = enum.auto()
    """It makes the draws of a whole loop, from the generators that are its arguments."""
    UNKNOWN = enum.auto()


class Handover:
    """All that a call can get at through its arguments."""

    def __init__(self, scope: Scope, *values: Any) -> None:
        self.scope, self.values = scope, values
        self.reached = referents(values, lambda _: False)
        touched = [] if self.reached is not None else scope.stored_values()
        near = self.reached or referents([values[1:], touched], lambda x: container_type(x) is None, 10**9) or {}
        self.arrays = [x for x in near.values() if issubclass(type(x), np.ndarray)]
        self.stand_ins = [x.values if type(x) is Labelled else x for x in near.values() if type(x) in STAND_INS]
        self.regions = self._written_regions()
        self.tensors = [x for x in self.stand_ins if type(x) is Tensor] + [x.handle for x in self.regions]
        self.owners = None if self.reached is None else dict.fromkeys((*self.reached, *scope.ambient))
        """The ids of the objects that the call can read, or `None` for all."""

    def _written_regions(self) -> list[Region]:
        memory = self.scope.memory
        if self.reached is None or not memory.written:
            return list(memory.written)
        held = (memory.region(root_of(x)) for x in self.stand_ins if type(x) is Tensor)
        under = (region for array in self.arrays for region in memory.written_under(array))
        return list(dict.fromkeys(region for region in (*under, *held) if region and region.written))

    def includes(self, value: Any) -> bool:
        return self.owners is None or id(value) in self.owners

    @property
    def has_derivative(self) -> bool:
        return any(map(has_derivative, self.tensors))

    @property
    def shows_derivative(self) -> bool:
        return self.has_derivative or any(type(x) is Text and x.lost_derivative for x in self.stand_ins)

    def has_values(self) -> bool:
        """Whether each tensor has one value, as under `vmap` and in a loop's body it has not."""
        if isinstance(self.scope, Journal) and floor.get() is None:
            self.scope.context.catch_up()
        return all(map(has_one_value, self.tensors))

    @contextlib.contextmanager
    def real(self) -> Iterator[Replacer]:
        """Within the block nothing is traced, and the objects hold real values. Yields what gives one's real form."""
        replace = Replacer(_real_value, None, lambda x: not self.includes(x))
        tokens: tuple[Any, ...] = active.set(()), scopes.set(IDLE), floor.set(None), outer_memory.set(None)
        try:
            with self.scope.memory.exposed(self.regions):
                self.scope.replace_stored(replace, self.owners)
                yield replace
        finally:
            replace.undo()
            for token in tokens:
                token.var.reset(token)


def _real_value(stand_in: Any) -> Any:
    if type(stand_in) is Text:
        return str.__str__(stand_in)
    if type(stand_in) is Labelled:
        return stand_in._labels.around(_real_value(stand_in.values))
    value = peek(stand_in)
    return np.array(value) if type(value) is np.ndarray and is_traced(stand_in) else value


def _found(owner: Any, access: Access, key: Any) -> list[Any]:
    return [access.get(owner, key)]


def call_on_host(journal: Journal, kind: Kind, site: Site, given: Handover) -> Any:
    """Make the call `function(*args, **kwargs)` that `given` holds, and have each replay make it again."""
    if kind is not Kind.PURE or given.stand_ins:
        journal.before_effect(f"it calls `{site.name}`")
    return _HostCall(journal, kind, site, given).make()


def made_again(scope: Scope, site: Site, call: tuple[Any, Any, Any], constant: Tensor) -> Tensor:
    """In place of a large constant that a pure call has made from atoms, the result of that call on each replay."""
    if not isinstance(scope, Journal) or not scope.is_worth_remaking(constant.shape) or scope.context.is_waiting:
        return constant
    script = scope.script
    script.segments.append(Segment(site.name))
    scope.host = scope.context.record_effect(host_op, [], call=script.segments[-1])
    return scope.as_input(script.let(script.call(site.call, *map(script.bind, call))), peek(constant))


class _HostCall:
    def __init__(self, journal: Journal, kind: Kind, site: Site, given: Handover) -> None:
        self.journal, self.script, self.kind, self.given = journal, journal.script, kind, given
        self.name, self.site = site.name, site
        reached = journal.places if given.reached is None else given.reached.keys() & journal.places.keys()
        may_change = kind in (Kind.UNKNOWN, Kind.DISPLAY)
        self.places = list(dict.fromkeys(journal.places[key] for key in reached)) if may_change else []
        self.builder = Builder(journal, journal.recipes)
        self.mutables: list[tuple[str, Any]] = []
        self.saved: list[tuple[str, str]] = []

    def make(self) -> Any:
        journal, (function, args, kwargs) = self.journal, self.given.values
        try:
            call = self._write_call()
        except (Unbuildable, RecursionError) as error:
            journal.hinder(f"it hands a {type(error.args[0]).__name__} to `{self.name}`", is_seen=True)
            call = "None"
        with self.given.real() as real:
            real_call, mutables = (real(function), real(args), real(kwargs)), [real(x) for _, x in self.mutables]
            before = self._state_read()
            written: list[int] = []
            self._check_order(function, args, kwargs)
            if self.kind is Kind.PURE:
                outcome = self.site.outcome(*real_call)
                journal.looked_at[id(outcome)] = outcome
            elif self.kind is Kind.DRAWS:
                outcome = journal.log.draw_ahead(self.site, *real_call)
            elif self.kind is Kind.DRAW:
                outcome = journal.log.draw(self.site, *real_call)
            else:
                outcome, written = journal.log.call(self.site, *real_call, mutables)
            self._check_state_read(before)
            after = {i: content_of(mutables[i]) for i in written}
        kept = (journal.log.kept or {}) if self.mutables else {}
        if journal.habits is None:
            self._move_into_kept(kept, mutables)
        variable = self._write_outcome(call, outcome, written)
        for position, (name, mutable) in enumerate(self.mutables):
            self._follow(name, mutable, after.get(position), position in kept)
        for place in self.places:
            place.seen.clear()
            place.is_read_whole = False
        result = self._admit(variable, outcome)
        if type(result) is Tensor and any(map(is_array, kept.values())):
            journal.lent_out.append((result, None))  # it may be a view of what the call was given
        return result

    def _move_into_kept(self, kept: dict[int, Any], real: Sequence[Any]) -> None:
        """What the log gives may share an array with an earlier run. This run's writes must then reach that one."""
        for position, old in kept.items():
            mine = self.mutables[position][1]
            if type(mine) is Tensor and is_plain(mine) and mine._view is None and old is not real[position]:
                if self.journal.memory.region(mine) is None and type(old) is np.ndarray and old.flags.writeable:
                    old[...] = real[position]
                    rebind(mine, adopt(old))

    def _check_order(self, function: Any, args: tuple[Any, ...], kwargs: Any) -> None:
        """A second run repeats pure calls and skips the others, so no object may be read by one and changed by one."""
        journal, is_operator = self.journal, getattr(function, "__module__", None) == "_operator"
        holder = args[0] if is_operator else getattr(function, "__self__", None)
        if self.kind is Kind.PURE:
            journal.looked_at.update((id(x), x) for x in (holder, *args))
        elif self.name.rpartition(".")[2].strip("_") in _CHANGING or kwargs.get("inplace") is True:
            if is_atom(holder) or is_fixed(holder) or is_array(holder):
                return
            if id(holder) in journal.looked_at or (is_operator and not journal.is_outer(holder)):
                journal.hinder(f"`{self.name}` changes a {type(holder).__name__} that it also reads")

    def _write_call(self) -> str:
        """Begin a segment, and write the lines that come before the call. Returns the call's arguments."""
        journal, script, builder, given = self.journal, self.script, self.builder, self.given
        function, args, kwargs = given.values
        call = f"{builder.expression(function)}, ({builder.listed(args)}), {builder.keyed(kwargs.items())}"
        if self.kind is Kind.UNKNOWN:
            self.mutables = [*(x for x in builder.arrays if is_array(x[1])), *builder.mutables]
        near = journal.changed if given.owners is None else filter(None, map(journal.places.get, given.owners))
        flushed = [
            place for place in dict.fromkeys(near) if place in journal.changed and given.includes(place.stand_in)
        ]
        stores = [*journal.write_backs(builder, given.regions), *journal.commits(builder, flushed)]
        lines = [*builder.copied_arrays(private=self.kind in (Kind.UNKNOWN, Kind.DISPLAY)), *builder.lines]
        if builder.outputs or self.kind is not Kind.PURE:
            script.segments.append(Segment(self.name))
            journal.host = journal.context.record_effect(host_op, builder.outputs, call=script.segments[-1])
        script.segments[-1].lines += lines
        # The call sees the stores so far. They are then taken back, since a later guard may fail.
        owners = [place.variable for place in flushed] + [journal.place_of_region(x).variable for x in given.regions]
        self.saved = [(owner, script.let(script.call(content_of, owner))) for owner in owners]
        script.segments[-1].lines += stores
        return call

    def _write_outcome(self, call: str, outcome: Any, written: list[int]) -> str:
        script, site, variable = self.script, self.script.bind(self.site), self.script.variable()
        if self.kind is Kind.PURE:
            statement = f"{variable} = {site}.outcome({call})"
        elif self.kind is Kind.DRAWS:
            statement = f"{variable} = f['log'].draw_ahead({site}, {call})"
        elif self.kind is Kind.DRAW:
            statement = f"{variable} = f['log'].draw({site}, {call}, {is_large(outcome)})"
        else:
            mutables = "".join(f"{name}, " for name, _ in self.mutables)
            statement = f"{variable}, written = f['log'].call({site}, {call}, ({mutables}))"
        if self.saved:
            script.do(f"try: {statement}")
            script.do(f"finally: {'; '.join(script.call(put_back, *pair) for pair in self.saved)}")
        else:
            script.do(statement)
        if self.mutables:
            script.require(f"written == {script.bind(written)}", f"what `{self.name}` changes")
        return variable

    def _state_read(self) -> list[tuple[Place, Callable[[], Any], Any]]:
        """What the code has read or stored in the objects that the call can reach."""
        readers: list[tuple[Place, Callable[[], Any]]] = []
        for place in self.places:
            owner = place.stand_in
            if isinstance(place.value, np.ndarray):
                if type(owner) is not Tensor and all(owner is not x for _, x in self.mutables):
                    readers.append((place, functools.partial(content_of, owner)))
            elif place.is_changed or place.complete or any(access.put is None for access, _ in place.seen):
                readers.append((place, functools.partial(content_of, owner)))
            for access, key in place.seen:
                if access.put is not None and access.get(owner, key) is access.get(owner, key):
                    readers.append((place, functools.partial(_found, owner, access, key)))
        for array in self.given.arrays if self.kind is Kind.UNKNOWN else ():
            if (lifted := self.journal.places.get(id(array))) is not None and type(lifted.stand_in) is Tensor:
                readers.append((lifted, functools.partial(content_of, array)))
        return [(place, read, read()) for place, read in readers]

    def _check_state_read(self, before: Sequence[tuple[Place, Callable[[], Any], Any]]) -> None:
        for place, read, old in before:
            if not same_content(read(), old):
                self.journal.hinder(f"`{self.name}` changes `{place.label}`, which it has read before")
                self.journal.touch(place.stand_in, None, None, None)
                self.journal.rearranged(place.stand_in)

    def _follow(self, name: str, mutable: Any, content: Any, is_kept: bool) -> None:
        """Account for an object of the function's own that the call has been given, and may have changed."""
        journal = self.journal
        if not is_array(mutable):
            if content is not None:
                if container_type(mutable) is None:
                    journal.hinder(f"`{self.name}` changes a variable of the function's")
                put_back(mutable, content)
            if type(mutable) is not types.CellType or is_kept:
                journal.add_place(name, mutable, f"an argument of {self.name}", complete=content is None)
        elif content is not None and journal.habits is not None:
            write(mutable, ..., journal.as_input(name, content))
        elif is_kept:
            if not is_traced(mutable):
                journal.lent_out.append((peek(mutable), np.array(peek(mutable))))
            journal.lent_out.append((mutable, None))

    def _admit(self, variable: str, outcome: Any) -> Any:
        journal, script, label = self.journal, self.script, f"{self.name}(...)"
        if type(outcome) is Raised:
            raised = f"type({variable}) is {script.bind(Raised)} and type({variable}.error) is "
            script.require(raised + script.bind(type(outcome.error)), label)
            journal.add_place(f"{variable}.error", outcome.error, label)
            raise outcome.error
        if journal.habits is None:
            return adopt(outcome) if self.kind is Kind.DRAW else journal.admit(variable, outcome, label)
        varies = self.kind is Kind.DRAW or bool(self.given.stand_ins)
        if type(outcome) is str and (varies or journal.habits.has_changed(label, outcome)):
            return journal.as_text(variable, outcome, label, self.given.shows_derivative)
        if type(outcome) is str:
            journal.constants.setdefault(label, outcome)
        if self.kind is Kind.DRAW and is_numeric_array(outcome):  # no one else holds it
            journal.require_like(variable, outcome, label)
            return journal.as_input(variable, outcome)
        lifts = varies or self.kind is not Kind.PURE
        return journal.admit(variable, outcome, label, lifts, lifts_ints=varies and is_number(outcome))

"""Text that a rolled loop prints, logs or appends to a list. The loop notes the values for one call after it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from tracer.functions.loops.capture import Capture
from tracer.functions.loops.lists import Shadow, append_to, length_of
from tracer.functions.loops.obstacles import Unrollable
from tracer.functions.state.atoms import atom_key, is_atom, is_numeric_array
from tracer.functions.state.hosts import Handover, Kind, call_on_host
from tracer.functions.state.libraries import is_fixed, is_librarys_class
from tracer.functions.state.log import Site
from tracer.ops.primitives.casts import stop_gradient_op
from tracer.tensor import Tensor, detach

Maker = Callable[[Iterator[Any], Iterator[Any]], Any]
"""Makes a real value, from the numbers that a trip has noted and the objects that the message needs."""


@dataclass
class Template:
    """How to make an argument of a message once the loop has run."""

    make: Maker
    form: Hashable
    values: list[Any] = field(default_factory=list)
    objects: list[Any] = field(default_factory=list)


class Unwritten:
    """Text that shows traced values, and can be written only after the loop."""

    def __init__(self, template: Template) -> None:
        self.template = template

    def __add__(self, other: Any) -> Unwritten:
        return formatted(operator.add, (self, other), {})

    def __radd__(self, other: Any) -> Unwritten:
        return formatted(operator.add, (other, self), {})

    def _refuse(self, *_: Any) -> NoReturn:
        raise Unrollable("it looks into text that shows a traced value")

    __eq__ = __ne__ = __hash__ = __bool__ = __len__ = __iter__ = __getitem__ = __getattr__ = __str__ = _refuse


def _template(value: Any) -> Template:
    kind = type(value)
    if kind is Unwritten:
        return value.template  # type: ignore[no-any-return]
    if kind is Tensor or is_numeric_array(value):
        return Template(
            lambda values, _: next(values), Tensor, [stop_gradient_op(detach(value).copy() if value.shape else value)]
        )
    if kind in (tuple, list, dict):
        keys = list(value) if kind is dict else []
        build = (lambda *parts: dict(zip(keys, parts, strict=True))) if kind is dict else lambda *parts: kind(parts)
        form: Any = (kind, *keys)
        return _combined(build, form, value.values() if kind is dict else value)
    if is_atom(value) or is_fixed(value):
        return Template(lambda *_: value, atom_key(value))
    owner = getattr(value, "__self__", value)
    if not (is_atom(owner) or is_librarys_class(type(owner))):
        raise Unrollable(f"it shows a {kind.__name__}")
    return Template(lambda _, objects: next(objects), (id(owner), getattr(value, "__name__", None)), objects=[value])


def _combined(build: Callable[..., Any], label: Hashable, parts: Any) -> Template:
    inner = list(map(_template, parts))
    makers = [part.make for part in inner]
    return Template(
        lambda *given: build(*[make(*given) for make in makers]),
        (label, *(part.form for part in inner)),
        [x for part in inner for x in part.values],
        [x for part in inner for x in part.objects],
    )


def formatted(function: Any, args: Any, kwargs: Any) -> Unwritten:
    if is_atom(owner := getattr(function, "__self__", None)) and owner is not None:
        function, args = getattr(type(owner), function.__name__), (owner, *args)
    return Unwritten(_combined(lambda a, k: function(*a, **k), function, (args, kwargs)))


@dataclass(eq=False)
class Message:
    make: Maker
    objects: list[Any]
    target: list[Any] | None
    """The list that its text is appended to, if any."""
    noted: list[Any] = field(default_factory=list)


def _note(capture: Capture, site: Site, template: Template, target: list[Any] | None) -> None:
    if capture.drops_effect():
        return
    key = site.key, template.form, id(target), tuple((x.shape, x.dtype) for x in template.values)
    if (message := next((x for k, x in capture.logs.values() if k == key), None)) is None:
        message = Message(template.make, template.objects, target)
        capture.logs[id(message.noted)] = key, message
        capture.helpers[id(message.noted)] = message.noted
        for region in capture.open:
            region.around.add(message.noted)
    order = sum(length_of(capture, x.noted) for _, x in capture.logs.values() if id(x.noted) in capture.lists)
    append_to(capture, message.noted, (order, *template.values))


def show(capture: Capture, site: Site, function: Any, args: Any, kwargs: Any) -> None:
    _note(capture, site, _combined(site.call, None, (function, args, kwargs)), None)


def append_text(capture: Capture, sequence: list[Any], text: Any) -> None:
    _note(capture, Site("append"), _template(text), sequence)


def deliver(capture: Capture, shadows: Mapping[int, Shadow]) -> None:
    given = [(capture.logs.pop(key)[1], shadow) for key, shadow in shadows.items() if key in capture.logs]
    if not given:
        return
    journal, targets = capture.journal, {id(x.target): x.target for x, _ in given if x.target is not None}
    places = [*targets, id(None)]
    weak = [[bool(leaf.spec and leaf.spec.weak) for leaf in shadow.leaves] for _, shadow in given]
    plan = _Delivery([(x.make, weak[k], places.index(id(x.target))) for k, (x, _) in enumerate(given)], len(targets))
    args = [(message.objects, shadow.length, shadow.arrays) for message, shadow in given]
    journal.has_text = True
    texts = call_on_host(journal, Kind.DISPLAY, Site("messages"), Handover(journal, plan, args, {}))
    for target, lines in zip(targets.values(), texts, strict=True):
        journal.extend(target, lines if journal.is_outer(target) else journal.contents(lines), list.extend, lines)


@dataclass
class _Delivery:
    messages: list[tuple[Maker, list[bool], int]]
    """For each, how to make it, which of its values are Python's own numbers, and which list it goes to."""
    lists: int

    def __call__(self, *noted: tuple[list[Any], int, list[np.ndarray]]) -> tuple[list[Any], ...]:
        texts: list[list[Any]] = [[] for _ in range(self.lists + 1)]
        for _, which, row in sorted((arrays[0][k], i, k) for i, (_, n, arrays) in enumerate(noted) for k in range(n)):
            (make, weak, target), (objects, _, arrays) = self.messages[which], noted[which]
            values = (x[row].item() if is_weak else x[row] for x, is_weak in zip(arrays[1:], weak[1:], strict=True))
            texts[target].append(make(values, iter(objects)))
        return tuple(texts[:-1])

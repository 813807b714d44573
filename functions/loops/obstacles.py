"""Why a loop is not rolled. None of these reaches the user as an error."""

from __future__ import annotations

from tracer.errors import TracerError


class Unrollable(TracerError):
    """Something that a body cannot hold. The cause is worded to follow "because". An arm that meets it is a guard."""


class Mismatch(Unrollable):
    """Two arms, or two trips, leave things that cannot be one value. A later trip may have settled down."""


class Aliased(Mismatch):
    """An array that goes by several names is written into. Several trips together may bring each name back to it."""


class Again(Unrollable):
    """The outermost loop that this concerns has learnt something, and traces its body once more."""


class TooLongToUnroll(TracerError):
    """It ends the trace, and the function runs eagerly."""

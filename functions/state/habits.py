"""What one function's calls have shown so far, from which its next trace starts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tracer.functions.state.atoms import same_atom
from tracer.functions.state.places import same_array

OUTGROWN = "a list outgrows the room that it was given"


@dataclass
class Habits:
    """What a function's calls have shown: which outer numbers change, and so are inputs, and which loops hold."""

    volatile: set[str] = field(default_factory=set)
    growing: set[str] = field(default_factory=set)
    """The strings that it adds to."""
    latest: dict[str, Any] = field(default_factory=dict)
    setbacks: dict[str, list[str]] = field(default_factory=dict)
    """For the line of a loop, each reason for which it has not held once it was rolled."""
    doubts: int = 0
    """How many traces with loops have failed where Python did not. After one, values are computed at once, and after
    two no loop is rolled."""

    def caution_for(self, site: str) -> tuple[int, str | None]:
        """0 to roll a loop at once, 1 to let it settle first, 2 to unroll it. With the latest reason for that."""
        reasons = [reason for reason in self.setbacks.get(site, ()) if reason != OUTGROWN]
        return len(reasons), next(reversed(reasons), None)

    def rule_out(self, site: str, reason: str) -> None:
        """Have a loop unrolled from now on, as after two setbacks."""
        self.setbacks.setdefault(site, []).extend([reason] * 2)

    def room_for(self, site: str) -> int:
        """A factor on the room for lists whose lengths are not known."""
        return int(16 ** self.setbacks.get(site, []).count(OUTGROWN))

    def has_changed(self, label: str, value: Any) -> bool:
        if label not in self.volatile and label in self.latest:
            old = self.latest[label]
            if not (same_array(value, old, None) if isinstance(old, np.ndarray) else same_atom(value, old)):
                self.volatile.add(label)
        return label in self.volatile

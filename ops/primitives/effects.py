"""The op that stands for a host call: Python that every replay must run again."""

from tracer.ops.primitives import primitive

host_op = primitive(
    "host_call",
    lambda *args, call: call.run(args),
    infer=lambda *_, call: tuple(call.specs),
    multiple=True,
    raises=True,
    effect=True,
)
"""Takes the traced values that the call is given. Gives those that it returned, and those that were read after it."""

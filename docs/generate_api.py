"""Write docs/api.md from the public names and their docstrings."""

import inspect
import re
import types
from pathlib import Path

import tracer

PAGE = Path(__file__).with_name("api.md")


def signature(thing):
    """As a caller reads it: names and defaults."""
    parameters = [
        p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values() if p.name != "self"
    ]
    return str(inspect.Signature(parameters))


def as_markdown(docstring):
    """The summary as prose, and NumPy-style sections as they are written."""
    summary, *sections = re.split(r"\n\n(?=\w+\n-+\n)", docstring, maxsplit=1)
    return "\n\n".join([summary, *(f"```text\n{text}\n```" for text in sections)])


def entries(path, thing, level):
    if isinstance(thing, types.ModuleType):
        for name in thing.__all__:
            yield from entries(f"{path}.{name}", getattr(thing, name), level)
        return
    described = isinstance(thing, type) and (
        issubclass(thing, BaseException) or thing in (tracer.Tensor, tracer.Graph, tracer.Function)
    )
    call = signature(thing) if callable(thing) and not described else ""
    yield f"{'#' * level} `{path}{call}`\n\n{as_markdown(inspect.getdoc(thing))}"
    if isinstance(thing, type) and thing is not tracer.Tensor:
        for name, member in vars(thing).items():
            if not name.startswith("_") and inspect.isfunction(member) and member.__doc__:
                yield from entries(f"{thing.__name__}.{name}", member, level + 1)


def page():
    parts = (
        entry for name in sorted(tracer.__all__, key=str.lower) for entry in entries(name, getattr(tracer, name), 2)
    )
    return (
        "\n\n".join(
            ["# API reference\n\nThe names in `tracer`. Generated from their docstrings by `make docs`.", *parts]
        )
        + "\n"
    )


if __name__ == "__main__":
    PAGE.write_text(page())

"""Errors and warnings, and the line of the user's code that they point to."""

from __future__ import annotations

import functools
import linecache
import os
import re
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any, NamedTuple

_HERE = os.path.dirname(__file__)
# In a checkout the three subpackages lie beside the core; in a wheel, inside it.
_OWN_FOLDERS = tuple(os.path.realpath(os.path.join(_HERE, part)) + os.sep for part in ("", "ops", "grads", "functions"))
_STANDARD_FOLDERS = (os.path.dirname(os.__file__) + os.sep, "<frozen ")

LIBRARIES = frozenset(
    """
    numpy scipy pandas xarray sympy mpmath numba llvmlite h5py matplotlib PIL optree jax jaxlib torch tensorflow
    tqdm rich loguru wandb fsspec joblib threadpoolctl IPython ipykernel pytest _pytest hypothesis pydantic
    """.split()
)
"""With the standard library, the code that is not the user's. Any other installed package counts as theirs."""


class Source(NamedTuple):
    """A line of the user's code. `backward` marks work done for that line's derivative."""

    file: str
    line: int
    backward: bool = False

    def __str__(self) -> str:
        return f"{_cell_name(self.file) or os.path.basename(self.file)}:{self.line}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def quoted(self) -> str:
        return f"  {self}   {without_secrets(self.text)}".rstrip()


def without_secrets(text: str, ends: str = "\\s'\"") -> str:
    """`text` without the user, password and query of each URL in it. `ends` holds the characters that end a URL."""
    # A password may hold a slash, as a secret key often does, or a question mark. A port is no password.
    user_and_password = rf"[^/?:{ends}]*:(?!\d*[/?]|:)[^@{ends}]*@"
    text = re.sub(rf"://({user_and_password})?([^/?{ends}]*@)?", "://", text)
    return re.sub(rf"(://[^?{ends}]*)\?[^\0{ends}]*", r"\1", text)


def _cell_name(file: str) -> str | None:
    """`In[3]` for a notebook's cell, whose file is named by a hash."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    label = shell and shell.compile.format_code_name(file)
    return label[1] if label else None


blamed: ContextVar[Source | None] = ContextVar("blamed", default=None)
"""The line that answers for the current op when it is not on the stack: replays and backward passes."""


@functools.lru_cache(maxsize=4096)
def is_own_file(file: str) -> bool:
    return file.startswith("<tracer") or os.path.realpath(file).startswith(_OWN_FOLDERS)


@functools.lru_cache(maxsize=4096)
def is_users_file(file: str) -> bool:
    if is_own_file(file) or (file.startswith(_STANDARD_FOLDERS) and not _is_installed(file)):
        return False
    folders = (folder for name in LIBRARIES for folder in getattr(sys.modules.get(name), "__path__", ()))
    return not file.startswith(tuple(folder + os.sep for folder in folders))


@functools.lru_cache(maxsize=4096)
def _is_installed(file: str) -> bool:
    """Whether it lies in `site-packages`, or in another folder that packages were installed into."""
    folders = (folder for folder in sys.path if folder and file.startswith(os.path.join(folder, "")))
    return f"-packages{os.sep}" in file or _holds_packages(max(folders, key=len, default=""))


@functools.lru_cache(maxsize=256)
def _holds_packages(folder: str) -> bool:
    return os.path.isdir(folder) and any(name.endswith(".dist-info") for name in os.listdir(folder))


def home_of(code: CodeType, namespace: dict[str, Any]) -> str:
    """The file that code counts as part of. A function that a library writes with `exec` is that library's."""
    if code.co_filename == "<string>" and "." not in code.co_qualname:
        if str(namespace.get("__name__")).partition(".")[0] in LIBRARIES:
            return namespace.get("__file__") or code.co_filename
    return code.co_filename


def _innermost(is_wanted: Callable[[str], bool]) -> Source | None:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        if is_wanted(frame.f_code.co_filename) and is_wanted(home_of(frame.f_code, frame.f_globals)):
            return Source(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


def user_source() -> Source | None:
    """The innermost line of the user's code that led here."""
    return blamed.get() or _innermost(is_users_file)


def own_caller(source: Source | None) -> Source | None:
    """If `source` lies in an installed package, the line that the user wrote and that led there."""
    if source is None or not _is_installed(source.file):
        return None
    return _innermost(lambda file: is_users_file(file) and not _is_installed(file))


def library_caller() -> str | None:
    """The name of the library function that the user's code called, if one lies between it and here."""
    called = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users_file(home_of(frame.f_code, frame.f_globals)):
        if not is_own_file(frame.f_code.co_filename) and (called is None or _has_name(frame)):
            called = frame
        frame = frame.f_back
    return None if called is None else f"`{_name_of_call(called)}`"


def _package_function(source: Source | None) -> str | None:
    """The name of the innermost function that is running in the file of `source`, and that has one."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not (source and frame.f_code.co_filename == source.file and _has_name(frame)):
        frame = frame.f_back
    return None if frame is None else _name_of_call(frame)


def _has_name(frame: FrameType) -> bool:
    """A decorator's wrapper has none by which it could be imported, and nor has a lambda."""
    return "<" not in frame.f_code.co_qualname


def _name_of_call(frame: FrameType) -> str:
    code, module = frame.f_code, frame.f_globals.get("__name__", "")
    owner = frame.f_locals.get("self") if code.co_varnames[:1] == ("self",) and _has_name(frame) else None
    if owner is None:
        return public_name(module, code.co_qualname)
    kind = owner.__class__
    return public_name(kind.__module__, f"{kind.__qualname__}.{code.co_name}", owner)


def public_name(module: str, qualified: str, owner: object = None) -> str:
    """The shortest path by which a definition can be imported. `owner` is the object, if it is a method."""
    first, dot, rest = qualified.removesuffix(".__init__").removesuffix(".__new__").partition(".")
    parts, home = module.split("."), _namespace(module)
    for package in (".".join(parts[: i + 1]) for i in range(len(parts))):
        exported = _namespace(package)
        # A library's own instances, such as the distributions of `scipy.stats`, are known by their names.
        instances = (name for name, x in exported.items() if x is owner and not name.startswith("_"))
        if dot and owner is not None and package != "__main__" and (instance := next(instances, None)):
            return f"{package}.{instance}.{rest}"
        if first in exported and exported[first] is home.get(first, exported[first]):
            return f"{package}.{first}{dot}{rest}".removeprefix("__main__.")
    return f"{module.split('._')[0]}.{first}{dot}{rest}".lstrip(".")


def _namespace(module: str) -> dict[str, object]:
    return dict(getattr(sys.modules.get(module), "__dict__", {}))


def describe(cause: str, *sources: Source | None, remedy: str = "") -> str:
    return "\n".join(filter(None, (cause, *(source.quoted() for source in sources if source), remedy)))


witnesses: ContextVar[tuple[list[TracerError], ...]] = ContextVar("witnesses", default=())
"""For each running transform, the refusals that it must end with, even if the user's code catches them."""


class TracerError(Exception):
    """Base of every refusal. The message gives the cause, the user's line and a remedy."""

    stands = True
    """Whether it ends the running transforms even if it is caught. Where only tracing is the cause, the user's
    `except` is not meant for it, and would turn it into an answer."""

    def __init__(self, cause: str, remedy: str = "", source: Source | None = None) -> None:
        self.cause, self.remedy, self.source = cause, remedy, source or user_source()
        self.caller = own_caller(self.source)
        self.within = _package_function(self.source) if self.caller and self.stands else None
        """The function of an installed package in which it happened, which the user cannot edit."""
        super().__init__(cause, remedy, self.source)
        for refusals in witnesses.get() if self.stands else ():
            refusals.append(self)

    def withdraw(self) -> None:
        """For our own code, when it has found another way."""
        self.stands = False

    def __str__(self) -> str:
        remedy = self.remedy
        if self.within is not None and "tracer.substitute" not in remedy:
            remedy += (
                f" To leave the package as it is, call tracer.substitute({self.within}, replacement) with your own"
                " form of that function, or wrap the package's call in tracer.numerical."
            )
        return describe(self.cause, self.caller, self.source, remedy=remedy.lstrip())


class TracerTypeError(TracerError, TypeError):
    """A refusal of an argument's or a result's type or structure."""

    stands = False


class UntraceableError(TracerTypeError):
    """A refusal of data that NumPy itself would have taken."""

    stands = True


class TracerValueError(TracerError, ValueError):
    """A refusal of a shape, a size or a name."""

    stands = False


class GraphTooLarge(TracerError):
    """A trace has passed `config.max_graph_nodes`."""


class NonFiniteError(TracerError, FloatingPointError):
    """With `config.check_nans`, an op made a NaN or an infinity."""

    stands = False


class FallbackWarning(UserWarning):
    """A function could not be replayed from a trace, so its Python ran instead."""

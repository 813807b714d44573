"""From LLVM's text to machine code in this process.

LLVM works on one short module at a time, under a lock. A fork or the exit waits for that module and no more.
"""

from __future__ import annotations

import atexit
import functools
import itertools
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tracer.engines.native.host import binding, host
from tracer.threads import fork_lock

_serial = itertools.count()
_dropped: list[Any] = []
"""Code that the next link frees. The collector may run in any thread, so it must not enter LLVM itself."""

atexit.register(fork_lock.acquire)  # LLVM's destructors must not run while another thread is inside it


@functools.cache
def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(host().cpu, host().features, opt=2, reloc="pic", codemodel="small", jit=True)


@functools.cache
def _linker() -> Any:
    # The default linker maps a module's code and its constants apart, and aborts if they land 2 GB from each other.
    return binding.create_lljit_compiler(_machine(), use_jit_link=True)


@functools.cache
def _target_and_tuning() -> tuple[str, Any]:
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    for done_by_the_schedule in ("loop_vectorization", "slp_vectorization", "loop_interleaving", "loop_unrolling"):
        setattr(tuning, done_by_the_schedule, False)
    return f'target datalayout = "{_machine().target_data}"\ntarget triple = "{_machine().triple}"\n', tuning


def _parsed(text: str) -> Any:
    module = binding.parse_assembly(_target_and_tuning()[0] + text, binding.create_context())
    module.verify()
    return module


def _optimised(text: str) -> Any:
    module = _parsed(text)
    builder = binding.create_pass_builder(_machine(), _target_and_tuning()[1])
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    binding.NewPassManager._dispose(passes)  # llvmlite's own `close` misses this, and leaks 50 kB
    passes.detach()
    return module


def optimised_text(text: str) -> str:
    with fork_lock:
        return str(_optimised(text))


class Library(dict[str, int]):
    """The address of each export, by name. The code stays for as long as this does."""


def link(texts: Iterable[str], symbols: Mapping[str, int], exports: Sequence[str], optimise: bool = True) -> Library:
    library = binding.JITLibraryBuilder().add_current_process()
    for text in texts:
        with fork_lock:
            library.add_object_img(_machine().emit_object(_optimised(text) if optimise else _parsed(text)))
    for name, address in symbols.items():
        library.import_symbol(name, address)
    for name in exports:
        library.export_symbol(name)
    with fork_lock:
        _dropped.clear()
        code = library.link(_linker(), f"tracer{next(_serial)}")
    addresses = Library({name: code[name] for name in exports})
    weakref.finalize(addresses, _dropped.append, code)
    return addresses

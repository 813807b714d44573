"""The built-in gradients, in modules named after those in `ops/primitives/`."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    if not _module.ispkg:  # the front ends of control flow and replicas import theirs
        importlib.import_module(f"{__name__}.{_module.name}")

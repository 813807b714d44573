"""The built-in gradients, in modules named after those in `ops/primitives/`."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    if _module.name != "replicas":  # which `parallel` imports
        importlib.import_module(f"{__name__}.{_module.name}")

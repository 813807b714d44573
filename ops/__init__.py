"""What each op is, and which NumPy and SciPy names reach it."""

import importlib
import pkgutil

from tracer.ops.activations import gelu, log_softmax, logsumexp, relu, sigmoid, softmax, softplus

__all__ = ["gelu", "log_softmax", "logsumexp", "relu", "sigmoid", "softmax", "softplus"]

# Each module registers its ops and traced forms as it is imported. Subfolders are imported by their users.
for _folder in ("primitives", "rewrites", "tensor", "numpy", "scipy"):
    for _module in pkgutil.iter_modules(importlib.import_module(f"{__name__}.{_folder}").__path__):
        if not _module.ispkg:
            importlib.import_module(f"{__name__}.{_folder}.{_module.name}")

"""What each op is, and which NumPy and SciPy names reach it."""

import importlib
import pkgutil

from tracer.ops.activations import gelu, log_softmax, logsumexp, relu, sigmoid, softmax, softplus

__all__ = ["gelu", "log_softmax", "logsumexp", "relu", "sigmoid", "softmax", "softplus"]

# Each module registers its ops and traced forms as it is imported.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

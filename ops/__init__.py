"""What each op is, and which NumPy and SciPy names reach it."""

import importlib
import pkgutil

# Each module registers its ops and traced forms as it is imported.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

"""Warnings that point at the user's line."""

import inspect
import traceback
import warnings

# Packages whose frames may lie between the user's call and a warning.
_LIBRARIES = {"jaxlasso", "jax", "sklearn", "joblib", "contextlib"}


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """`warnings.warn` from any depth. Its own `skip_file_prefixes` needs Python 3.12."""
    level = 1
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            break
        level += 1
    warnings.warn(message, category, stacklevel=level)

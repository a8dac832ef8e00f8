"""Warnings that point at the user's line."""

import contextlib
import os
import warnings

import jax
import joblib
import sklearn

import jaxlasso

# Files whose frames may lie between the user's call and a warning.
_LIBRARIES = (
    *(package.__path__[0] + os.sep for package in (jaxlasso, jax, sklearn, joblib)),
    contextlib.__file__.removesuffix(".py"),
)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, skip_file_prefixes=_LIBRARIES)

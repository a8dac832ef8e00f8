import contextlib
import functools

import jax
import jax.monitoring
import numpy as np


@contextlib.contextmanager
def count_compilations():
    """A list that gains an entry whenever XLA compiles something."""
    compiled = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        jax.jit(lambda x: x)(0)
        assert compiled.pop() is not None, "the listener hears nothing"
        yield compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


class OneProgram:
    """Calls that are compiled and run together, when the first of their results is needed.

    XLA compiles each distinct kernel of a program once, and solves of one shape share most.
    """

    def __init__(self):
        self._functions, self._arguments = [], []

    def add(self, function, *arguments):
        """A function of nothing that gives `jax.jit(function)(*arguments)`, in NumPy arrays."""
        position = len(self._functions)
        self._functions.append(function)
        self._arguments.append(arguments)
        return lambda: self._results[position]

    @functools.cached_property
    def _results(self):
        def call_each(arguments):
            return [f(*own) for f, own in zip(self._functions, arguments, strict=True)]

        return jax.device_get(jax.jit(call_each)(self._arguments))


def with_x64_off(function):
    """`function` of arrays, in float32: traced and lowered with x64 off, whatever the caller's is.

    It can then be in one program with its float64 twin, whose kernels are mostly the same.
    """

    def call(*arguments):
        arguments = jax.tree.map(lambda x: x.astype(np.float32), arguments)
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
        with jax.enable_x64(False):
            exported = jax.export.export(jax.jit(function))(*shapes)
        return exported.call(*arguments)

    return call

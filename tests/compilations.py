import contextlib

import jax.monitoring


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

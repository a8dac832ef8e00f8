"""Refusing a job that cannot fit, before it starts."""

import os

# Windows does not report its memory through `os.sysconf`.
_ASSUMED_MEMORY = 2**38


def require_room(n_bytes: int, job: str, alternative: str) -> None:
    memory = _ASSUMED_MEMORY
    if os.name == "posix":
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if n_bytes > memory:
        raise MemoryError(
            f"{job} needs about {n_bytes / 2**30:,.0f} GiB, and this machine has "
            f"{memory / 2**30:,.0f} GiB. {alternative}"
        )

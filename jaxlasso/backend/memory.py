"""Refusing a job that cannot fit, before it starts."""

import os

# Windows does not report its memory through `os.sysconf`.
_ASSUMED_MEMORY = 2**38


def total_memory() -> int:
    if os.name != "posix":
        return _ASSUMED_MEMORY
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def require_room(n_bytes: int, job: str, alternative: str) -> None:
    if n_bytes > total_memory():
        raise MemoryError(
            f"{job} needs about {n_bytes / 2**30:,.0f} GiB, and this machine has "
            f"{total_memory() / 2**30:,.0f} GiB. {alternative}"
        )

"""Makes the C library's allocator keep the memory that is freed, for work that repeats."""

import ctypes
import platform

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
NEVER = -1


def keep_freed_memory() -> None:
    """For training on a CPU and for decoding many files. It lasts for the rest of the process.

    By default glibc returns a freed array to the system, and the next update or file pays for a page fault on each
    4 kB of it.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, NEVER)
        # Large blocks would otherwise be mapped one by one, and unmapped when freed.
        mallopt(M_MMAP_MAX, 0)

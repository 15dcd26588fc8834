"""Makes room for many open files. The usual soft limit of 1,024 is too few for a large job."""

import resource


def allow_open_files(count: int) -> int:
    """Raises this process's soft limit toward `count`, and returns how many of them it may open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = count if hard == resource.RLIM_INFINITY else min(count, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return allowed

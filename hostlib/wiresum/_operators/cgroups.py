"""Reads how much processor time this process's cgroups allow."""

from pathlib import Path


def cgroup_limit(
    memberships: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")
) -> tuple[str | None, float | None]:
    """The cgroup, this process's or one above, with the tightest limit, and that limit in cores."""
    limits = []
    for line in _words(memberships, "\n"):
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        own = Path(path.lstrip("/"))
        for folder in (mount / controllers / level for level in (own, *own.parents)):
            match [word for file in files for word in _words(folder / file, " ")]:
                case [quota, period] if quota.isdigit():
                    # Containers see their cgroups under the same path, but not the same inode.
                    limits.append((int(quota) / int(period), str(folder.stat().st_ino)))
    cores, cgroup = min(limits, default=(None, None))
    return cgroup, cores


def _words(file: Path, separator: str) -> list[str]:
    try:
        return [word for word in file.read_text().strip().split(separator) if word]
    except OSError:
        return []

"""How much of this machine's memory the process may use."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# For each version of control groups: its folder, its files of limits, that of the usage, and the
# entries of memory.stat for the page cache, which the system takes back when it must.
_VERSION_2 = ("", ("memory.max", "memory.high"), "memory.current", ("active_file", "inactive_file"))
_VERSION_1 = (
    "memory",
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)


@dataclasses.dataclass(frozen=True)
class Memory:
    total_bytes: int
    free_bytes: int


def host_memory(root: Path = Path("/")) -> Memory:
    """The least of what the machine, and each control group around this process, allows."""
    machine = _numbers(root / "proc/meminfo")
    bounds = [Memory(machine["MemTotal:"] << 10, machine["MemAvailable:"] << 10), *_groups(root)]
    return Memory(
        min(each.total_bytes for each in bounds), max(0, min(each.free_bytes for each in bounds))
    )


def _numbers(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}


def _groups(root: Path) -> Iterator[Memory]:
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, own = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_names, usage_name, cache_names = _VERSION_1 if controllers else _VERSION_2
        # In a container, the group's own folder may be any of these.
        for group in PurePosixPath(own), *PurePosixPath(own).parents:
            folder = root / "sys/fs/cgroup" / mount / group.relative_to("/")
            texts = [
                (folder / name).read_text() for name in limit_names if (folder / name).exists()
            ]
            if limits := [int(text) for text in texts if text.strip().isdigit()]:
                stat = _numbers(folder / "memory.stat") if (folder / "memory.stat").exists() else {}
                cache = sum(stat.get(name, 0) for name in cache_names)
                used = int((folder / usage_name).read_text()) - cache
                yield Memory(min(limits), min(limits) - used)

"""Which parts of a folder of C use which.

A part is a source file with the header of the same name. It uses another if it includes that
one's header, or if its compiled code refers to a symbol that the other defines.
"""

import re
import subprocess
import sysconfig


def part_of(native, path):
    return path.relative_to(native).with_suffix("").as_posix()


def find_symbols(native, folder, *flags):
    """For each source file, the symbols that it defines and those that it needs."""
    found = {}
    for source in native.rglob("*.c"):
        includes = ["-I", native, "-isystem", sysconfig.get_path("include"), *flags]
        subprocess.run(["cc", "-c", *includes, source, "-o", folder / "part.o"], check=True)
        listing = subprocess.check_output(["nm", "-gP", folder / "part.o"], text=True)
        kinds = dict(line.split()[:2] for line in listing.splitlines())
        needed = {name for name, kind in kinds.items() if kind == "U"}
        found[part_of(native, source)] = (kinds.keys() - needed, needed)
    return found


def find_uses(native, symbols):
    homes = {name: part for part, (defined, _) in symbols.items() for name in defined}
    graph = {part_of(native, path): set() for path in native.rglob("*.[ch]")}
    for path in native.rglob("*.[ch]"):
        headers = re.findall(r'(?m)^#include "(.*)"', path.read_text())
        graph[part_of(native, path)] |= {part_of(native, native / header) for header in headers}
    for part, (_, needed) in symbols.items():
        graph[part] |= {homes[name] for name in needed if name in homes}
    return {part: used - {part} for part, used in graph.items()}

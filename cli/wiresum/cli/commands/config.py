import shlex
from typing import Annotated

import typer

from wiresum import InputError
from wiresum.cli.options import Json


def config(
    cflags: Annotated[
        bool, typer.Option("--cflags", help="The compiler's flags for wiresum.h.")
    ] = False,
    libs: Annotated[bool, typer.Option("--libs", help="The linker's flags.")] = False,
    pkg_config_path: Annotated[
        bool, typer.Option("--pkg-config-path", help="The folder that holds wiresum.pc.")
    ] = False,
    mpi_library: Annotated[
        bool,
        typer.Option(
            "--mpi-library",
            help="The library to preload into an MPI program. "
            "It is built on first use, with $MPICC or else mpicc.",
        ),
    ] = False,
    json: Json = False,
) -> None:
    """Print what a build needs to use the C library, or what an MPI program preloads.

    With --json and no other flag, it prints all but the MPI library.

    \b
    Example:
      cc program.c $(wiresum config --cflags --libs)
      mpirun -x LD_PRELOAD=$(wiresum config --mpi-library) ./simulation
    """
    from wiresum.clib import INCLUDE, LIB

    offers = {
        "cflags": (cflags, shlex.quote(f"-I{INCLUDE}")),
        "libs": (libs, shlex.join([f"-L{LIB}", f"-Wl,-rpath,{LIB}", "-lwiresum"])),
        "pkg_config_path": (pkg_config_path, str(LIB)),
    }
    chosen = {name: text for name, (is_wanted, text) in offers.items() if is_wanted}
    if mpi_library:
        from wiresum.clib.preload.build import find_or_build

        chosen["mpi_library"] = str(find_or_build())
    if json:
        from wiresum.cli import output

        output.show_json(**(chosen or {name: text for name, (_, text) in offers.items()}))
    elif chosen:
        print(*chosen.values())
    else:
        raise InputError("say what to print, as in: wiresum config --cflags --libs")

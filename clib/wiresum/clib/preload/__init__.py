"""The library that an unchanged MPI program preloads.

build    compiles it for the MPI at hand, together with the C library's source
helper   its helper process, which joins the job through the program's own MPI
native   the library. `take.c` is the place to start
"""

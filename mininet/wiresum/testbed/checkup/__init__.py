"""What `wiresum doctor` does under a launcher: it checks every path that a job there would use.

`survey` leads the ranks through it. They exchange everything in meetings through their launcher, so
the report needs no UDP. `datagrams` tries the paths between machines and `servers` those to
servers, both by the search in `sizes`. `diagnosis` turns the `facts` that they learn into findings.
"""

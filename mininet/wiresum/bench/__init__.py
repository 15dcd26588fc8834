"""Times collectives on a fabric, beside other libraries on the same links: `wiresum bench`.

`run.run_benchmark` starts a fabric and, for each library, a `WorkerGroup` with one process for
each rank. At each size the groups run one after another while the rest sleep (`measure`), every
result is checked (`values`), and the samples become figures (`results`).

To time a new collective, add a row to `collectives.COLLECTIVES` and a method of the same name to
each adapter in `libraries`. `congestion` is a separate benchmark, of jobs that share a link.
"""

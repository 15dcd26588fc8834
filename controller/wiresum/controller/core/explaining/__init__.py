"""Works out why a job is slow.

The server watches a job for some seconds, which gives `samples` of its ranks, its neighbours and
its switches. `gathering` reduces those to `evidence`, with the help of `ways` (the job's links),
`traffic`, `losses` and `lags`. The `judgement` is then a function of the evidence alone, and asks
each of the `causes` in turn.
"""

"""From a call such as `comm.allreduce(x)` to the engine's operations, and back to its result.

The engine knows only reductions and messages. A collective is exactly one reduction, whose
handshake compares the ranks' signatures, followed by any number of messages. One that only moves
data has an empty reduction, for the sake of that comparison. A call passes through four stages:

1. `collectives` has the method that the program calls.
2. `reductions` or `movements` checks the arguments and describes the call as plain data, a `Call`
   from `steps`. `tensors` and `parts` present the arguments as flat bytes.
3. `backlog` holds the call back while an unfinished one uses its memory, and `posting` then gives
   its steps to the engine. `encoding` decides there whether switches can add the values.
4. `work` waits for the engine, and completes the tensors or raises the call's error.

Those stages take longer than the engine needs for a small call. So a blocking allreduce of a plain
array, with no other call pending, goes straight to the engine with a `Recipe` from `recipes`.

A new collective needs no change to the engine or the switches. docs/contributing.md has the steps.
"""

# A small job arrives while two large ones fill the pool. None has a priority of its own.
version: 1
topology: star:16
rate: 1gbit
delay: 25us
jitter: 200us
slots: 16
jobs:
  - &large
    name: first
    workers: 6
    iterations: 6
    tensors: [1MiB]
  - {<<: *large, name: second}
  - {<<: *large, name: small, workers: 4, arrival: 5ms, iterations: 4}

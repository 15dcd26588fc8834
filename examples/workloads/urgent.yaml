# An urgent job arrives while three others share a pool that fits one of them.
version: 1
topology: star:16
rate: 1gbit
delay: 25us
jitter: 200us
slots: 16
jobs:
  - &background
    name: first
    workers: 4
    iterations: 6
    tensors: [1MiB]
  - {<<: *background, name: second}
  - {<<: *background, name: third}
  - name: urgent
    workers: 4
    arrival: 5ms
    iterations: 4
    tensors: [1MiB]
    priority: 10

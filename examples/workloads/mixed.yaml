# Eight jobs of four kinds on 64 workers. A heavy job communicates for twice as long as it
# computes, and a light one for half as long. Jobs last tens of milliseconds instead of hours, so
# the controller's period is scaled down too.
version: 1
topology: star:64
rate: 1gbit
delay: 25us
jitter: 200us
period: 1ms
slots: [8, 16, 24, 32, 48, 64, 128]
jobs:
  - &heavy
    name: heavy-long-1
    workers: 8
    arrival_jitter: 10ms
    iterations: 10
    tensors: [256KiB, 256KiB]
    compute: 2.2ms
    compute_jitter: 200us
    overlap: true
    priority: auto
  - {<<: *heavy, name: heavy-long-2}
  - {<<: *heavy, name: heavy-short-1, iterations: 3}
  - {<<: *heavy, name: heavy-short-2, iterations: 3}
  - &light
    <<: *heavy
    name: light-long-1
    tensors: [128KiB, 128KiB]
    compute: 4.4ms
  - {<<: *light, name: light-long-2}
  - {<<: *light, name: light-short-1, iterations: 3}
  - {<<: *light, name: light-short-2, iterations: 3}

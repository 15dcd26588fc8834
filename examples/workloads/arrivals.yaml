# Jobs of three kinds arrive at random times, and share a pool that fits about two of them. Sweep
# `jobs` in multiples of three, which keeps the mix, to see completion time grow with their number.
version: 1
topology: star:64
rate: 1gbit
delay: 25us
jitter: 200us
period: 1ms
slots: 48
job_count: 6
draw: turns
mean_gap: 1ms
jobs:
  - &heavy
    name: heavy
    workers: 4
    iterations: 6
    tensors: [256KiB, 256KiB]
    compute: 2.2ms
    compute_jitter: 200us
    overlap: true
    priority: auto
  - {<<: *heavy, name: short, iterations: 2}
  - {<<: *heavy, name: light, tensors: [128KiB, 128KiB], compute: 4.4ms}

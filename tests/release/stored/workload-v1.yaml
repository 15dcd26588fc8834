version: 1
topology: leafspine:1,2,2
rate: 1gbit
trunk_rate: 500mbit
delay: 25us
jitter: 20us
queue: 256
slots: [4, 64]
period: 5ms
jobs:
  - name: first
    hosts: [h1, h3]
    arrival: 1ms
    arrival_jitter: 1ms
    iterations: 3
    tensors: [64KiB, 100kB]
    compute: 2ms
    compute_jitter: 100us
    stall: {iteration: 2, time: 10ms}
    overlap: true
    priority: auto
    tells_remaining: false
    guarantee: 2
    quota: 32
    window: 64
    algorithm: switch
  - {name: second, workers: 2, tensors: 200kB}

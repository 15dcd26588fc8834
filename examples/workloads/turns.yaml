# Six identical jobs start together, and all cross one uplink. Alone, each would communicate for a
# sixth of its time.
version: 1
topology: leafspine:1,2,6
rate: 1gbit
trunk_rate: 1gbit
delay: 25us
jobs:
  - &job
    name: first
    hosts: [h1, h7]
    iterations: 100
    tensors: [4MB]
    compute: 172ms
    compute_jitter: 100us
  - {<<: *job, name: second, hosts: [h2, h8]}
  - {<<: *job, name: third, hosts: [h3, h9]}
  - {<<: *job, name: fourth, hosts: [h4, h10]}
  - {<<: *job, name: fifth, hosts: [h5, h11]}
  - {<<: *job, name: sixth, hosts: [h6, h12]}

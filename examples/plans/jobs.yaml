# Two jobs that share every host of any topology.
version: 1
jobs:
  - {name: train, collective: allreduce, size: 2MB, weight: 5}
  - {name: publish, collective: broadcast, size: 1MB}

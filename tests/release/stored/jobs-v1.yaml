version: 1
jobs:
  - {name: train, collective: allreduce, size: 2MB, hosts: [paris1, paris2], weight: 5}
  - {name: publish, collective: broadcast, size: 1MB, root: tokyo}
  - name: shuffle
    hosts: [paris1, tokyo]
    matrix: [[0, 2MB], [1MB, 0]]
  - name: logs
    demands: [{from: tokyo, to: [paris1, paris2], size: 500kB}]

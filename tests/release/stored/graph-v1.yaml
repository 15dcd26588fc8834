version: 1
hosts: [paris1, paris2, tokyo, {name: relay, buffer: 4MB}]
switches: [{name: tor, mode: sum}]
links:
  - {a: paris1, b: tor, rate: 1gbit}
  - {a: paris2, b: tor, rate: 1gbit}
  - {a: tor, b: relay, rate: 500mbit, delay: 1ms}
  - {from: relay, to: tokyo, rate: 200mbit, delay: 11ms}
  - {from: tokyo, to: relay, rate: 50mbit, delay: 12ms}

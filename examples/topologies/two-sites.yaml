# Two sites of four unequal hosts, joined by one slow uplink. The switches only forward.
version: 1
switches:
  - {name: east, aggregate: false}
  - {name: west, aggregate: false}
hosts:
  - {name: h1, switch: east, rate: 100mbit, delay: 200us}
  - {name: h2, switch: east, rate: 80mbit, delay: 500us}
  - {name: h3, switch: east, rate: 60mbit, delay: 1ms}
  - {name: h4, switch: east, rate: 50mbit, delay: 2ms}
  - {name: h5, switch: west, rate: 90mbit, delay: 1500us}
  - {name: h6, switch: west, rate: 50mbit, delay: 300us}
  - {name: h7, switch: west, rate: 100mbit, delay: 800us}
  - {name: h8, switch: west, rate: 70mbit, delay: 1200us}
links:
  - {a: east, b: west, rate: 10mbit, delay: 5ms}

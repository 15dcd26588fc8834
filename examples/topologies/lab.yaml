# The fabric of docs/lab.md: one switch with a single slot, and one host that is far away.
version: 1
switches:
  - {name: s1, slots: 1}
hosts:
  - {name: h1, switch: s1}
  - {name: h2, switch: s1}
  - {name: h3, switch: s1}
  - {name: far, switch: s1, delay: 300ms}

# Two racks whose hosts are faster than the link between them. --rate sets that link's.
version: 1
switches: [left, right]
hosts:
  - {name: h1, switch: left, rate: 1gbit}
  - {name: h2, switch: left, rate: 1gbit}
  - {name: h3, switch: right, rate: 1gbit}
  - {name: h4, switch: right, rate: 1gbit}
links:
  - {a: left, b: right}

// Every key, with values in the forms that people type.
version: 1
mtu: 9000
service_ip: 192.168.7.250
service_mac: 02-57-53-00-00-09
switches:
  - {name: tor, address: "127.0.0.1:9559", device_id: 3, memory: 16MiB, kind: bmv2}
  - {name: no, address: "unix:/run/no.sock", slots: 64}
  - {name: core, aggregate: false, memory: }
  - edge
hosts:
  - &node {name: node1, switch: tor, port: 7, ip: 192.168.7.11, mac: 0200.5e10.0001, rate: 100 Mbps}
  - {<<: *node, name: 007, port: 8, ip: 192.168.7.12, mac: 02:00:00:10:00:02, delay: 50us}
  - {name: rack-2.gpu_7, switch: no, rate: 25MB/s, gateway: "127.0.0.1:4000"}
links:
  - {a: tor, a_port: 1, b: core, b_port: 5, rate: 2.5Gbit/s, delay: 2 ms}
  - {a: no, b: core, rate: 10G}
  - {a: edge, b: core}  # Ports in the file's order.

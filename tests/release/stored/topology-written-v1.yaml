version: 1
mtu: 9000
service_ip: 192.168.7.250
service_mac: 02:57:53:00:00:09
switches:
- {name: tor, address: '127.0.0.1:9559', device_id: 3, memory: 16777216, aggregate: true, kind: bmv2}
- {name: 'no', address: 'unix:/run/no.sock', device_id: 1, slots: 64, aggregate: true, kind: p4runtime}
- {name: core, device_id: 1, aggregate: false, kind: p4runtime}
- {name: edge, device_id: 1, aggregate: true, kind: p4runtime}
hosts:
- {name: node1, ip: 192.168.7.11, mac: '02:00:5e:10:00:01', switch: tor, port: 7, rate: 100000000bit}
- {name: '007', ip: 192.168.7.12, mac: '02:00:00:10:00:02', switch: tor, port: 8, rate: 100000000bit, delay: 5e-05s}
- {name: rack-2.gpu_7, ip: 192.168.7.251, mac: '02:00:00:00:00:01', switch: 'no', port: 1, rate: 200000000bit, gateway: '127.0.0.1:4000'}
links:
- {a: tor, a_port: 1, b: core, b_port: 5, rate: 2500000000bit, delay: 0.002s}
- {a: 'no', a_port: 2, b: core, b_port: 1, rate: 10000000000bit}
- {a: edge, a_port: 1, b: core, b_port: 2}

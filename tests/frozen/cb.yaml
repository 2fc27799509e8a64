# Every key but `store`, so that each goes on being read.
cluster:
  name: site
  administrators: lead
  define_ncpus: cores
  listen: 127.0.0.1:0
  metrics: 127.0.0.1:0
  certificate_lifetime: 36000
  enterprise: yes
  resources:
  - {name: fast, type: tag, description: A quick disk}
  - {name: scratch, type: number}
  - {name: vcs, count: 3}
  hosts:
  - {name: default, maxslots: 4, memory: 8G, gpus: 0}
  - {name: h1, tags: fast, resources: {scratch: 4}, thresholds: [r1m 9000/9900]}
  - {name: h2, maxslots: 6, gpus: 2, attr: server, define_ncpus: threads}
  - {name: h3, gpus: 1, gpu_devices: /dev/zero}
  - {name: desk, attr: client}
hostgroups:
- {name: rack, members: "h[1-2]", description: The first rack}
usergroups:
- {name: team, members: ann bob, usermaxslots: 64, administrator: lead, description: Designers}
general:
  default_queue: normal
  rootcanrun: yes
  user_view_alljobs: yes
  cgroup: acct
  mailprog: ":"
  preempt_type: listed
  preempt_mode: requeue
  preemption_suspend: no
  job_requeue: yes
  time_slice: 30
  accounting_enforce: limits qos
  enforce_queue_limits: yes
  job_signals: aip
  job_terminate_interval: 0.3
  runaway_job_grace_period: 0.3
  memperiod: 3600
  history_retention: unlimited
  load_interval: 0.5
  host_timeout: 5
  user_request_rate: 2000
  user_connections: 4096
  system_group_interval: 60
  rusage_mem: job
  usage_half_life: 0
  priority_interval: 10
  policy_deadline: 0.25
  policy_memory: 256
  policies: {fairshare: fair-tree}
  shadow: {priority: shortest-first}
queues:
- name: normal
  description: Everyday work
  priority: 3
  users: all
  hosts: h1+ h2
  usermaxslots: 8
  resspec: order[slots]
  runlimit: 60 unlimited
  memlimit: 2G
  thresholds: [r15m 9000/9900]
  qos: normal
  backfill: 1
  exclusive: yes
  job_factor: 2
  policies:
    priority: {module: multifactor, params: {weights: {qos: 1000, partition: 10}}}
# What runs here accrues no usage, so the usage that was stored can be compared.
- name: free
  hosts: rack
  charge_factor: 0
  preempt_mode: suspend
  preempt_grace: 0
  rerunonhostfail: no
  oversubscribe: 1
  slotreservetime: 5
  shadow: {priority: none}
  policies: {host_order: resource-order, preemption: least-loss}
- name: urgent
  priority: 9
  charge_factor: 0
  memlimit: percore
  preemption: free
  ownership_hosts: h2
  policies: {priority: responsive}
- name: parked
  fairshare: "[ann, 4] [default, 1]"
  policies: {priority: rust.wasm, fairshare: rust.wasm, preemption: rust.wasm, host_order: rust.wasm}
- name: plain
  fairshare: "[default, 1]"
  policies: {priority: c.wasm, fairshare: dynamic-share}
- name: broken
  policies: {host_order: {module: faulty.wasm, params: {fault: error}}}

cluster:
  name: clients
  hosts:
  - {name: hosta, maxslots: 4, memory: 8G}
  - {name: hostb, maxslots: 4, memory: 8G}

usergroups:
- {name: lab, members: root}

general:
  job_terminate_interval: 1

queues:
# Parsl asks for whole nodes unless it is told otherwise.
- {name: normal, exclusive: yes}

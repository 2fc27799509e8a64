# A centre with a queue for each kind of work, and hosts to match.
cluster:
  name: centre
  administrators: [ops]
  hosts:
  - name: head
    maxslots: 0                      # runs the controller, and no jobs
  - name: cpu[01-04]
  - name: gpu[1-2]
    maxslots: 16
    gpus: 4                          # leave this out, and the agent counts them
  - name: vis1

hostgroups:
- {name: solvers, members: "cpu[01-04]"}
- {name: trainers, members: "gpu[1-2]"}

usergroups:
- name: fluids
  members: ann bob                   # or "@system", for the system's group of this name
  usermaxslots: 12
- name: learning
  members: cat dan
  administrator: cat                 # may control the members' jobs

general:
  default_queue: desktop
  cgroup: acct mem gpu

queues:
- name: desktop
  description: Remote desktops
  hosts: vis1
  usermaxslots: 2
  memlimit: percore
- name: mpi
  description: Parallel solvers
  hosts: solvers
  users: fluids
  fairshare: "[default, 1]"
- name: train
  description: A quarter of a GPU for each slot
  hosts: trainers
  users: learning
  resspec: rusage[gpu=0.25] order[-gpu]

# A chip design farm, where sign-off runs displace regressions.
cluster:
  name: farm
  administrators: [ops]
  define_ncpus: threads
  hosts:
  - name: node[1-2]
  - name: login1

hostgroups:
- {name: logins, members: login1}
- {name: batch, members: all ~logins}

general:
  default_queue: regress
  # preemption_suspend: yes          # suspend victims, rather than requeue them

queues:
- name: regress
  priority: 3
  hosts: batch
  fairshare: "[default, 1]"
  rerunonhostfail: yes
- name: signoff
  priority: 10
  hosts: batch
  users: cat dan
  preemption: regress

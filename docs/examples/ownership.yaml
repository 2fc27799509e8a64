# Two teams pool their hosts. Each may use all, and takes back its own when it needs them.
cluster:
  name: pool
  administrators: [ops]
  hosts:
  - name: red1
  - name: blue1
  - name: common1

usergroups:
- {name: reds, members: ann}
- {name: blues, members: bob}

general:
  default_queue: red blue guest      # the first that the user may use
  user_view_alljobs: yes

queues:
- name: guest
  priority: 3
- name: red
  priority: 10
  users: reds
  hosts: red1+ others
  ownership_hosts: red1
  preemption: guest blue
- name: blue
  priority: 10
  users: blues
  hosts: blue1+ others
  ownership_hosts: blue1
  preemption: guest red

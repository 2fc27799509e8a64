# Capstan's configuration. After a change, run `csadmin reconfig`.

cluster:
  name: capstan
  hosts:
  - name: "{host}"
    maxslots: cpu            # a slot for each core; or a number
  # listen: 16324            # lets other hosts join; see `csadmin invite --help`
  # metrics: 16325           # for Prometheus; see `csadmin metrics --help`

general:
  default_queue: normal
  # rootcanrun: yes          # root may always submit to a cluster that it started with `capstan up`
  # history_retention: 180   # days for which finished jobs are kept; by default, for ever

queues:
- name: normal
  description: The default queue
  priority: 3
  exclusive: yes             # jobs may ask for whole hosts
  # runlimit: 60 1440        # default and maximum, in minutes
  # fairshare: "[default, 1]"
  policies:
    priority: fifo           # or shortest-first, or the path of a .wasm component

# Gives a short tour of Capstan. Run it with: capstan up --dir target/tour -- sh docs/tour.sh
set -eu

show() { printf '\n$ %s\n' "$*"; eval "$*"; }
tell() { printf '\n# %s\n' "$*"; }
configure() {
  cat > "$CB_ENVDIR/cb.yaml" <<YAML
cluster:
  hosts: [{name: $host, maxslots: 1}]
queues:
- name: tour
  policies: {priority: $1}
YAML
}

if [ -n "$(cjobs -u all -noheader 2> /dev/null)" ]; then
  echo "The tour needs a cluster with no jobs. Give capstan up a --dir of its own." >&2
  exit 1
fi

# The tour uses a cb.yaml of its own. This function puts yours back when the tour ends.
finish() {
  trap '' INT TERM
  ckill -r -q tour 0 > /dev/null 2>&1 || true
  mv "$CB_ENVDIR/cb.yaml.before-tour" "$CB_ENVDIR/cb.yaml"
  csadmin reconfig > /dev/null
  rm -r "$work"
}
work=$(mktemp -d)
[ -e "$CB_ENVDIR/cb.yaml.before-tour" ] || cp "$CB_ENVDIR/cb.yaml" "$CB_ENVDIR/cb.yaml.before-tour"
trap finish EXIT
trap 'exit 130' INT TERM
cd "$work"
host=$(chosts -noheader | awk '$2 != "unavail" { print $1; exit }')
configure fifo
csadmin reconfig > /dev/null

tell "One host with one slot. A job takes it, and three more wait in order of arrival."
show "csub -J first 'until [ -e go ]; do sleep 0.1; done'"
show "csub -J long   -W 2h  'echo long >> order'"
show "csub -J medium -W 30m 'echo medium >> order'"
show "csub -J short  -W 5m  'echo short >> order'"
show "cjobs -q tour"

tell "In cb.yaml, 'priority: fifo' becomes 'priority: shortest-first'. Both are WebAssembly components."
configure shortest-first
show "csadmin reconfig"
show "cjobs -q tour"

tell "The running job was not touched. When it ends, the others run in their new order."
touch go
show "csub -K -w 'done(long)' true"
show "cat order"
show "csadmin policies"

tell "To try it yourself: capstan up -- bash"

# A short tour of Capstan. Run it with: capstan up -- sh docs/tour.sh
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

# The tour has a cb.yaml of its own, and puts yours back when it ends.
work=$(mktemp -d)
cp "$CB_ENVDIR/cb.yaml" "$work/cb.yaml"
trap 'cp "$work/cb.yaml" "$CB_ENVDIR/cb.yaml"; csadmin reconfig > /dev/null; rm -r "$work"' EXIT
trap 'exit 130' INT TERM
cd "$work"
host=$(chosts -noheader | awk '$2 != "unavail" { print $1; exit }')
configure fifo
csadmin reconfig > /dev/null

tell "One host with one slot. A job takes it, and three more wait in order of arrival."
mkfifo gate
show "csub -J first 'cat gate'"
show "csub -J long   -W 2h  'echo long >> order'"
show "csub -J medium -W 30m 'echo medium >> order'"
show "csub -J short  -W 5m  'echo short >> order'"
show "cjobs -q tour"

tell "In cb.yaml, 'priority: fifo' becomes 'priority: shortest-first'. Both are WebAssembly components."
configure shortest-first
show "csadmin reconfig"
show "cjobs -q tour"

tell "The running job was not touched. When it ends, the others run in their new order."
: > gate
show "csub -K -w 'done(long)' true"
show "cat order"
show "csadmin policies"

tell "To try it yourself: capstan up -- bash"

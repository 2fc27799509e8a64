# Leads Capstan's commands to this machine's cluster, if it has one.
if [ -z "${CB_ENVDIR-}" ] && [ -S /var/lib/capstan/capstan.sock ]; then
  export CB_ENVDIR=/var/lib/capstan
fi

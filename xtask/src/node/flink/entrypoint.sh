#!/bin/bash
# Starts a container of the Flink images: writes the environment's settings to the configuration, and runs a role or
# any other command.

conf=${FLINK_CONF_DIR:-$FLINK_HOME/conf}

configure() {
  local settings=(
    "-Djobmanager.rpc.address=${JOB_MANAGER_RPC_ADDRESS:-$(hostname -f)}"
    -Dblob.server.port=6124
    -Dquery.server.port=6125
  )
  if [[ -n $TASK_MANAGER_NUMBER_OF_TASK_SLOTS ]]; then
    settings+=("-Dtaskmanager.numberOfTaskSlots=$TASK_MANAGER_NUMBER_OF_TASK_SLOTS")
  fi
  local key value
  while IFS=: read -r key value; do
    [[ -z $value ]] || settings+=("-D${key//[[:space:]]/}=${value//[[:space:]]/}")
  done <<<"$FLINK_PROPERTIES"
  config-parser-utils.sh "$conf" "$FLINK_HOME/bin" "$FLINK_HOME/lib" "${settings[@]}"
}

role=
case $1 in
  jobmanager | taskmanager | standalone-job)
    role=$1
    set -- "$FLINK_HOME/bin/$role.sh" start-foreground "${@:2}"
    ;;
esac

# This costs a JVM, and could not change a ConfigMap.
if [[ -w $conf && -n $role$JOB_MANAGER_RPC_ADDRESS$TASK_MANAGER_NUMBER_OF_TASK_SLOTS$FLINK_PROPERTIES ]]; then
  configure
fi

if ((EUID == 0)); then
  exec setpriv --reuid flink --regid flink --init-groups "$@"
fi
exec "$@"

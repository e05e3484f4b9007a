#!/bin/sh
# Runs the Java Flink Kubernetes Operator from the jars beside this script. Arguments go to the JVM.
: "${KUBECONFIG:?}" "${FLINK_CONF_DIR:?}"
export OPERATOR_NAMESPACE="${OPERATOR_NAMESPACE:-default}" OPERATOR_NAME="${OPERATOR_NAME:-java-operator}"
# Unless this is set, it looks for every JobManager on localhost. The API server is still the kubeconfig's.
export KUBERNETES_SERVICE_HOST=127.0.0.1
exec java --add-opens java.base/java.lang=ALL-UNNAMED --add-opens java.base/java.util=ALL-UNNAMED "$@" \
  -cp "$(dirname "$0")/lib/*" org.apache.flink.kubernetes.operator.FlinkOperator

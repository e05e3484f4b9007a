# A stateful job whose new specs are tried in a second cluster. Put in your image, jar and storage.
# It needs the service account of application.yaml.
apiVersion: flink.apache.org/v1beta1
kind: FlinkBlueGreenDeployment
metadata: {name: payments}
spec:
  configuration:
    kubernetes.operator.bluegreen.abort.grace-period: 5 min
  template:
    spec:
      image: example.com/payments:1
      flinkVersion: v2_2
      serviceAccount: flink
      flinkConfiguration:
        execution.checkpointing:
          interval: 1 min
          dir: s3://state/checkpoints
          savepoint-dir: s3://state/savepoints
      jobManager: {resources: {requests: {cpu: 500m, memory: 1Gi}}}
      taskManager: {resources: {requests: {cpu: 1, memory: 2Gi}}}
      job:
        jarURI: local:///opt/flink/usrlib/payments.jar
        parallelism: 2
        upgradeMode: savepoint

apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: web}
spec:
  scaleTargetRef: {name: web}
  fallback: {failureThreshold: 3, replicas: 2, behavior: static}
  advanced:
    horizontalPodAutoscalerConfig: {name: web, behavior: {scaleUp: {selectPolicy: Max}}}
    scalingModifiers: {formula: "max(jobs, 1) / 2", target: "5"}
  triggers:
    - {type: redis, name: jobs, metadata: {listLength: "${LENGTH:=5}"}}
    - {type: cpu, metricType: Utilization, metadata: {value: "60"}}

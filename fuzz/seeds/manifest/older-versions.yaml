kind: List
items:
  - apiVersion: autoscaling/v2beta1
    kind: HorizontalPodAutoscaler
    metadata: {name: a, annotations: {hpa-guard.io/mode: off}}
    spec:
      scaleTargetRef: &target {apiVersion: v1, kind: ReplicationController, name: a}
      maxReplicas: 3
      metrics: [{type: ContainerResource, containerResource: {name: cpu, container: a, targetAverageValue: 1.5e3}}]
  - apiVersion: autoscaling/v1
    kind: HorizontalPodAutoscaler
    metadata: {name: b}
    spec: {scaleTargetRef: *target, maxReplicas: 2, targetCPUUtilizationPercentage: 50}
  - apiVersion: v1
    kind: ReplicationController
    metadata: {name: a}
    spec: {selector: {a: b}, template: {spec: {resources: {requests: {cpu: 1Ki}}, containers: [{name: a}]}}}
  - {apiVersion: v1, kind: LimitRange, metadata: {name: a}, spec: {limits: [{type: Container, default: {cpu: 1}}]}}

# Generated from src/audit/resource by scripts/regenerate.sh.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: replicaaudits.hpa-guard.io
spec:
  group: hpa-guard.io
  names:
    kind: ReplicaAudit
    plural: replicaaudits
    shortNames:
    - raudit
    singular: replicaaudit
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .total
      name: Attempts
      type: integer
    - jsonPath: .history[0].user
      name: Last user
      type: string
    - jsonPath: .history[0].fieldManager
      name: Manager
      priority: 1
      type: string
    - jsonPath: .history[0].action
      name: Action
      type: string
    - jsonPath: .history[0].asked
      name: Asked
      type: integer
    - jsonPath: .history[0].result
      name: Result
      type: integer
    - jsonPath: .history[0].reason
      name: Reason
      type: string
    - jsonPath: .history[0].mode
      name: Mode
      type: string
    - jsonPath: .history[0].lastSeen
      name: Last seen
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: The attempts to change one workload's replica count, as hpa-guard recorded them.
        properties:
          cursors:
            description: The last batch from each replica, so that a retried write is not counted twice.
            items:
              properties:
                replica:
                  type: string
                sequence:
                  format: int64
                  type: integer
              type: object
            type: array
          history:
            description: Runs of like attempts, newest first. Each shows the run's latest attempt.
            items:
              properties:
                action:
                  type: string
                apiVersion:
                  type: string
                asked:
                  description: The count in the request.
                  nullable: true
                  type: integer
                byAutoscaler:
                  description: The user is one of the chart's `autoscalerUsers`.
                  type: boolean
                count:
                  format: int64
                  type: integer
                fieldManager:
                  description: What the client calls itself.
                  type: string
                firstSeen:
                  format: date-time
                  type: string
                hpas:
                  items:
                    type: string
                  type: array
                kind:
                  type: string
                lastSeen:
                  format: date-time
                  type: string
                live:
                  description: The stored count.
                  nullable: true
                  type: integer
                message:
                  type: string
                mode:
                  description: In mode audit, the result was not enforced.
                  type: string
                name:
                  type: string
                namespace:
                  type: string
                patch:
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  type: array
                reason:
                  type: string
                requestUid:
                  type: string
                result:
                  description: The count that the rules give.
                  nullable: true
                  type: integer
                time:
                  format: date-time
                  type: string
                uid:
                  type: string
                user:
                  description: The authenticated user.
                  type: string
                write:
                  type: string
              type: object
            type: array
          total:
            description: Every record since this object was created.
            format: int64
            type: integer
          writers:
            description: Totals for each user and field manager.
            items:
              properties:
                fieldManager:
                  type: string
                firstSeen:
                  format: date-time
                  type: string
                held:
                  description: In any mode.
                  format: int64
                  type: integer
                heldInAuditMode:
                  description: The part of held that was in mode audit, and so went through.
                  format: int64
                  type: integer
                lastSeen:
                  format: date-time
                  type: string
                mostPodsAtOnce:
                  format: int64
                  type: integer
                passed:
                  format: int64
                  type: integer
                podsAtStake:
                  description: Pods that its scale-downs would have ended, added up over every attempt.
                  format: int64
                  type: integer
                refused:
                  description: In any mode.
                  format: int64
                  type: integer
                refusedInAuditMode:
                  description: The part of refused that was in mode audit, and so went through.
                  format: int64
                  type: integer
                user:
                  type: string
              required:
              - user
              - fieldManager
              - held
              - refused
              - passed
              - podsAtStake
              - mostPodsAtOnce
              - firstSeen
              - lastSeen
              type: object
            type: array
        type: object
    served: true
    storage: true

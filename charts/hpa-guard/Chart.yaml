apiVersion: v2
name: hpa-guard
description: Keeps the replica count that a HorizontalPodAutoscaler chose
type: application
version: 0.3.0
appVersion: 0.3.0
keywords: [autoscaling, hpa, admission, webhook]
# Match conditions are stable from 1.30.
kubeVersion: ">=1.30.0-0"

{{- if .Values.alerts.enabled }}
{{- $ours := printf "job=%q, namespace=%q" (include "hpa-guard.fullname" .) .Release.Namespace }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "hpa-guard.metadata" (dict "root" . "labels" .Values.alerts.labels) | nindent 2 }}
spec:
  groups:
    - name: hpa-guard
      rules:
        - alert: HpaGuardDown
          expr: absent(hpa_guard_ready{ {{- $ours -}} } == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No pod of hpa-guard is ready, so no replica count is kept.
        - alert: HpaGuardFailingOpen
          expr: >-
            sum(rate(apiserver_admission_webhook_fail_open_count{name=~".+[.]hpa-guard[.]io"}[5m]))
            > 0
          for: 6m
          labels: {severity: warning}
          annotations:
            summary: >-
              The API server cannot call hpa-guard and lets writes through. Run hpa-guard doctor.
        - alert: HpaGuardWatchStale
          expr: max(hpa_guard_index_age_seconds{ {{- $ours -}} }) > 60
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: A pod of hpa-guard has lost a watch and is stepping back.
        # Every mode renews long before this.
        - alert: HpaGuardCertificateExpiring
          expr: >-
            min by (certificate) (hpa_guard_certificate_expiry_timestamp_seconds{ {{- $ours -}} })
            - time() < {{ eq .Values.tls.mode "managed" | ternary 1 14 }} * 86400
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: A certificate of hpa-guard is close to expiry and has not been renewed.
        - alert: HpaGuardDroppingRecords
          expr: >-
            sum by (destination)
            (increase(hpa_guard_audit_records_dropped_total{ {{- $ours -}} }[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: hpa-guard could not write some audit records. Its log gives the cause.
        - alert: HpaGuardFreezeForgotten
          expr: max(hpa_guard_frozen_workloads{ {{- $ours -}} }) > 0
          for: {{ default "24h" .Values.alerts.forgottenFreezeAfter }}
          labels: {severity: warning}
          annotations:
            summary: A freeze has kept a workload from scaling for long. Run hpa-guard status -A.
        - alert: HpaGuardCountStranded
          expr: sum(increase(hpa_guard_follow_ups_total{ {{- $ours }}, action="stranded"}[1h])) > 0
          labels: {severity: warning}
          annotations:
            summary: >-
              A workload lost its autoscaler, or its freeze at 0 ran out, and it was left at a count
              that nobody asked for. Run hpa-guard doctor -A.
        {{- if .Values.alerts.fightingWriter }}
        - alert: HpaGuardWriterKeepsFighting
          expr: >-
            sum(increase(hpa_guard_decisions_total{ {{- $ours }}, action=~"held|refused"}[10m]))
            > 10
          for: 30m
          labels: {severity: info}
          annotations:
            summary: >-
              A writer keeps asking for another replica count. Run hpa-guard audit -A --summary.
        {{- end }}
{{- end }}

apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: web, namespace: shop}
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./web
  components: [../scaler]
  patches: [{patch: "[]", target: {kind: Deployment}}]
  ignore: [{paths: [/spec/replicas], target: {kind: Deployment}}]
  postBuild: {substitute: {APP: web}, substituteFrom: [{kind: ConfigMap, name: settings}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: shop}
data: {MAX: "5", values.yaml: "count: ${MAX}"}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: "${APP}", namespace: shop}
spec:
  chart: {spec: {chart: ./chart, sourceRef: {kind: GitRepository, name: own}, valuesFiles: [a.yaml]}}
  valuesFrom: [{kind: ConfigMap, name: settings, valuesKey: MAX, targetPath: hpa.max}]
  values: {autoscaling: {enabled: "${ON}"}}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: web}
spec:
  sources:
    - {repoURL: a, ref: own}
    - repoURL: a
      path: chart
      helm: {valueFiles: [$own/a.yaml], parameters: [{name: count, value: "1,2"}]}
      kustomize: {replicas: [{name: web, count: "9"}]}
      directory: {recurse: true, include: "{a,*b}.yaml", exclude: "[c-d]*"}
  ignoreDifferences: [{group: "*", kind: Deployment, jsonPointers: [/spec/replicas], jqPathExpressions: [".spec[]"]}]
  syncPolicy: {syncOptions: [RespectIgnoreDifferences=true, Replace=true]}

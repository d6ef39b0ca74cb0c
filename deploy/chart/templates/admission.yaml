{{- if and .Values.priorityQuota (hasPrefix "system-" .Values.priorityClassName) (ne .Release.Namespace "kube-system") }}
---
# GKE admits a pod of a critical class only where a quota covers that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "nodescope.name" . }}-priority
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "nodescope.labels" . | nindent 4 }}
spec:
  hard:
    pods: 100k
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}]}
{{- end }}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
---
# No other built-in constraint allows the host's PID namespace, its directories and these capabilities.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "nodescope.metadata" . | nindent 2 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "nodescope.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "nodescope.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "nodescope.name" . }}
    namespace: {{ .Release.Namespace }}
{{- end }}

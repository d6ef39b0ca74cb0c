apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nodescope.metadata" . | nindent 2 }}
data:
  nodescope.yaml: |
    {{- include "nodescope.settings" . | nindent 4 }}

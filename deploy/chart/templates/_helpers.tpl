{{- define "nodescope.name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "nodescope.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "nodescope.labels" -}}
{{ include "nodescope.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "nodescope.metadata" -}}
name: {{ include "nodescope.name" . }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "nodescope.labels" . | nindent 2 }}
{{- end }}

{{- define "nodescope.settings" -}}
{{- $api := .Values.api -}}
{{- $settings := dict "listen" (printf ":%d" (int .Values.port)) "parser_probes" .Values.parserProbes -}}
{{- $_ := merge $settings (dict "kube_api" $api.enabled "kube_events" $api.events "kube_config_maps" $api.configMaps) -}}
{{- with .Values.otlpEndpoint }}{{ $_ := set $settings "otlp_endpoint" . }}{{ end -}}
{{- range $key, $value := .Values.settings }}{{ $_ := set $settings (replace "-" "_" $key) $value }}{{ end -}}
{{- toYaml $settings -}}
{{- end }}

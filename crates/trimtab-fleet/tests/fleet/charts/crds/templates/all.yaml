apiVersion: alike.example.com/v1
kind: Widget
metadata: { name: first }
spec: { step: "{{ .Values.step }}" }

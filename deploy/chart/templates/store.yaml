{{- if not .Values.store.url }}
{{- $keys := dict "AWS_ACCESS_KEY_ID" (randAlphaNum 20) "AWS_SECRET_ACCESS_KEY" (randAlphaNum 40) }}
{{ include "tabiya.secret" (list . "store" $keys) }}
---
{{ include "tabiya.service" (list "store" "s3" 9000) }}
---
{{ include "tabiya.stateful" (list . "store") }}
    spec:
      {{- include "tabiya.podSpec" (list . "store") | nindent 6 }}
      containers:
        - {{ include "tabiya.container" (list . "store") | indent 10 | trim }}
            {{- include "tabiya.fromSecret" (list "MINIO_ROOT_USER" "tabiya-store" "AWS_ACCESS_KEY_ID") | nindent 12 }}
            {{- include "tabiya.fromSecret" (list "MINIO_ROOT_PASSWORD" "tabiya-store" "AWS_SECRET_ACCESS_KEY") | nindent 12 }}
            - {name: MINIO_BROWSER, value: "off"}
            - {name: MINIO_UPDATE, value: "off"}
            - {name: HOME, value: /tmp} # it makes a folder there for certificates
          # No command, because MinIO and its forks name the program differently.
          args: [server, /data, --address, "0.0.0.0:9000"]
          ports:
            - {name: s3, containerPort: 9000}
          {{- include "tabiya.probes" (list
            "httpGet: {path: /minio/health/live, port: s3}"
            "httpGet: {path: /minio/health/cluster, port: s3}") | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: tabiya-store}}
        - {name: tmp, emptyDir: {}}
{{- end }}

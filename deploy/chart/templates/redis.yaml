{{- if not .Values.redis.secret }}
{{- $password := randAlphaNum 32 }}
{{- $url := printf "redis://:%s@tabiya-redis:6379/0" $password }}
{{ include "tabiya.secret" (list . "redis" (dict "password" $password "TABIYA_REDIS_URL" $url)) }}
---
{{ include "tabiya.service" (list "redis" "redis" 6379) }}
---
{{ include "tabiya.stateful" (list . "redis") }}
    spec:
      {{- include "tabiya.podSpec" (list . "redis") | nindent 6 }}
      containers:
        - {{ include "tabiya.container" (list . "redis") | indent 10 | trim }}
            {{- include "tabiya.fromSecret" (list "REDISCLI_AUTH" "tabiya-redis" "password") | nindent 12 }}
          command: [redis-server]
          # The data is expendable, so a snapshot is enough, and a full volume must stop nothing.
          args: [
            --bind, 0.0.0.0, --port, "6379", --requirepass, $(REDISCLI_AUTH),
            --dir, /data, --save, "60", "1", --stop-writes-on-bgsave-error, "no",
            --maxmemory-policy, noeviction]
          ports:
            - {name: redis, containerPort: 6379}
          {{- $ping := `exec: {command: [sh, -c, "redis-cli ping | grep -q PONG"]}` }}
          {{- include "tabiya.probes" (list $ping $ping) | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: tabiya-redis}}
{{- end }}

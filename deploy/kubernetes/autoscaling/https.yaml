- op: add
  path: /spec/template/spec/volumes/-
  value: {name: web-tls, secret: {secretName: tidemill-web-tls, defaultMode: 0440}}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: {name: web-tls, mountPath: /web-tls, readOnly: true}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --web-certificate=/web-tls/tls.crt}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --web-key=/web-tls/tls.key}
- {op: add, path: /spec/template/spec/containers/0/startupProbe/httpGet/scheme, value: HTTPS}
- {op: add, path: /spec/template/spec/containers/0/livenessProbe/httpGet/scheme, value: HTTPS}
- {op: add, path: /spec/template/spec/containers/0/readinessProbe/httpGet/scheme, value: HTTPS}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: kgdist-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: kgdist-serve}
  template:
    metadata:
      # Not `part-of: kgdist`, which would shut clients out and let this pod reach the workers.
      labels: {app.kubernetes.io/name: kgdist-serve}
    spec:
      serviceAccountName: kgdist
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kgdist
          image: kgdist:0.4.0
          command: [kgdist, serve, $(RUN), --host=0.0.0.0, --port=8000]
          env:
            - name: KGDIST_TOKEN
              valueFrom:
                secretKeyRef: {name: kgdist-token, key: token}
            - {name: NUMBA_CACHE_DIR, value: /tmp/numba}
          envFrom:
            - configMapRef: {name: kgdist-places}
            - secretRef: {name: kgdist-storage, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 2, memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}

apiVersion: batch/v1
kind: Job
metadata:
  name: kgdist-import
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {app.kubernetes.io/part-of: kgdist}
    spec:
      restartPolicy: Never
      serviceAccountName: kgdist
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kgdist
          image: kgdist:0.4.0
          command: [kgdist, import, --train=$(TRAIN), --valid=$(VALID), --test=$(TEST), --out=$(DATASET)]
          envFrom:
            - configMapRef: {name: kgdist-places}
            - secretRef: {name: kgdist-storage, optional: true}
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

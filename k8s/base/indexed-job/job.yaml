apiVersion: batch/v1
kind: Job
metadata:
  name: kgdist-train
spec:
  completionMode: Indexed
  # The number of nodes stands in these two, and in NODES below.
  completions: 2
  parallelism: 2
  # This counts pods, and the loss of one node may fail them all.
  backoffLimit: 12
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
      # A mistake in the command or the settings would only come back.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels: {app.kubernetes.io/part-of: kgdist}
    spec:
      subdomain: kgdist-train
      restartPolicy: Never
      terminationGracePeriodSeconds: 45
      serviceAccountName: kgdist
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kgdist
          image: kgdist:0.4.0
          command: [torchrun.sh, $(NODES), "kgdist-train-0.kgdist-train:29400"]
          args: [train, /etc/kgdist/train.yaml, --data=$(DATASET), --out=$(RUN)]
          env:
            - {name: NODES, value: "2"}
            - {name: RESTARTS, value: "3"}
            - name: NODE_INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
            - name: NODE_ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          envFrom:
            - configMapRef: {name: kgdist-places}
            - secretRef: {name: kgdist-storage, optional: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/kgdist, readOnly: true}
            - {name: scratch, mountPath: /tmp}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: config, configMap: {name: kgdist-config}}
        - {name: scratch, emptyDir: {}}
        - {name: shared-memory, emptyDir: {medium: Memory}}

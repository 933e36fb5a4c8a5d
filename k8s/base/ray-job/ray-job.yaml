# Needs KubeRay 1.6.1 or later, for the token in authOptions.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: kgdist-train
spec:
  # The head's shell fills in the places. --workers is the sum of the workers' GPUs or, with none, of their pods.
  entrypoint: sh -c 'kgdist train /etc/kgdist/train.yaml --data="$DATASET" --out="$RUN" --workers=2'
  shutdownAfterJobFinishes: true
  backoffLimit: 3
  submitterPodTemplate:
    metadata: &metadata
      labels: {app.kubernetes.io/part-of: kgdist}
    spec:
      restartPolicy: Never
      securityContext: &pod-security
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: kgdist:0.4.0
          env: &ray-environment
            - {name: RAY_AUTH_MODE, value: token}
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: kgdist-ray, key: auth_token}
            - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
            - {name: RAY_USAGE_STATS_REPORT_URL, value: "disabled://"}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token, secretName: kgdist-ray}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template: &template
        metadata: *metadata
        spec:
          serviceAccountName: kgdist
          securityContext: *pod-security
          containers:
            - name: kgdist
              image: kgdist:0.4.0
              env: *ray-environment
              envFrom:
                - configMapRef: {name: kgdist-places}
                - secretRef: {name: kgdist-storage, optional: true}
              resources:
                requests: {cpu: 1, memory: 4Gi}
                limits: {memory: 4Gi}
              securityContext: *container-security
              volumeMounts:
                - {name: config, mountPath: /etc/kgdist, readOnly: true}
                - {name: scratch, mountPath: /tmp}
          volumes:
            - {name: config, configMap: {name: kgdist-config}}
            - {name: scratch, emptyDir: {}}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template: *template

apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/ray-job
patches:
  - target: {kind: RayJob}
    patch: |
      - op: add
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/resources
        value: {requests: {cpu: 8, memory: 16Gi}, limits: {cpu: 8, memory: 16Gi}}
      - op: add
        path: /spec/entrypoint
        value: sh -c 'kgdist train /etc/kgdist/train.yaml --data="$DATASET" --out="$RUN" --workers=2 --set=threads=8'

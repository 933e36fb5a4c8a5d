apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - network-policy.yaml
  - service-account.yaml
configMapGenerator:
  - name: kgdist-places
    envs: [places.env]
  - name: kgdist-config
    files: [train.yaml]
# A Job's template cannot change, so its references must keep their names.
generatorOptions: {disableNameSuffixHash: true}

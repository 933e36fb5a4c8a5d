# torch's store, gloo and NCCL have no authentication, so only kgdist's own pods may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kgdist
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: kgdist}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: kgdist}
    # KubeRay's operator follows a job through the head's dashboard, which asks for the token.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - port: 8265

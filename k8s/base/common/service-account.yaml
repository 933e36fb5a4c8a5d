# To reach the bucket by a cloud role, and not by the Secret kgdist-storage, name the role in an annotation here:
# eks.amazonaws.com/role-arn on EKS, or iam.gke.io/gcp-service-account on GKE.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kgdist
# kgdist never calls Kubernetes' API. The clouds mount their own tokens.
automountServiceAccountToken: false

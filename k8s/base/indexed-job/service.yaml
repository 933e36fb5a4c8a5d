# Gives the pod of index 0 the name kgdist-train-0.kgdist-train.
apiVersion: v1
kind: Service
metadata:
  name: kgdist-train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: kgdist-train}

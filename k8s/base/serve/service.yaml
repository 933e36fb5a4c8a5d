apiVersion: v1
kind: Service
metadata:
  name: kgdist-serve
spec:
  selector: {app.kubernetes.io/name: kgdist-serve}
  ports:
    - {name: http, port: 80, targetPort: http}

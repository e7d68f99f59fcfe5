# A stable address for the shop inside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: shop
  namespace: default
  labels:
    app: shop
spec:
  selector:
    app: shop
  ports:
    - name: http
      port: 80
      targetPort: http # named in deployment.yaml

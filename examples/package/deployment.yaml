# The shop's web front end.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  namespace: default
  labels:
    app: shop
spec:
  replicas: 2 # one keeps serving while a node drains
  selector:
    matchLabels:
      app: shop

  template:
    metadata:
      labels:
        app: shop
    spec:
      containers:
        - name: web
          image: nginx:1.28
          ports:
            # The Service finds this port by name.
            - name: http
              containerPort: 80

# A Function as Kyma's serverless module takes it.
apiVersion: serverless.kyma-project.io/v1alpha2
kind: Function
metadata:
  name: hello
spec:
  runtime: nodejs24
  env:
    - name: GREETING
      value: Hello
  resourceConfiguration:
    function:
      profile: XS
  source:
    inline:
      source: |
        module.exports = {
          main: (event) => `${process.env.GREETING}, ${event.extensions.request.query.name ?? 'world'}!\n`,
        };

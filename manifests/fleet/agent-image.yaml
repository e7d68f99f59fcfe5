# Lets an overlay's "images" change the agent's image together with the roles'.
images:
  - kind: Deployment
    path: spec/template/metadata/annotations/fnfleet.dev\/agent-image

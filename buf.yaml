version: v2
modules:
  - path: api
    lint:
      use: [STANDARD]
      except: [SERVICE_SUFFIX]
  - path: internal
    lint:
      use: [BASIC]
      except: [PACKAGE_DIRECTORY_MATCH]
      # Porch's protocol is not ours to restyle.
      ignore: [internal/evaluatorpb]

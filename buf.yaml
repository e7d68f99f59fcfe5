version: v2
modules:
  - path: api
    lint:
      use: [STANDARD]
      except: [SERVICE_SUFFIX]
  - path: internal/pod
    lint:
      use: [BASIC]
      except: [PACKAGE_DIRECTORY_MATCH]
    # Only the wire format of the agent's protocol is promised, not where its Go package lives.
    breaking:
      use: [FILE]
      except: [FILE_SAME_GO_PACKAGE]
  - path: internal/protocol
    lint:
      use: [BASIC]
      except: [PACKAGE_DIRECTORY_MATCH]
      # Porch's protocol is not ours to restyle.
      ignore: [internal/protocol/evaluatorpb]

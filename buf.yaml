version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
breaking:
  use: [FILE]
  # The console is served by the coordinator that it calls.
  ignore: [proto/casulo/console]

version: v2
lint:
  use:
    - STANDARD
  # Its names are gRPC's, not ours.
  ignore:
    - grpc
breaking:
  use:
    - WIRE_JSON

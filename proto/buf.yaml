version: v2
lint:
  use:
    - STANDARD
  # Their names are not ours.
  ignore:
    - grpc
    - tensorboard
breaking:
  use:
    - WIRE_JSON
  # Only nodes of one release speak these, so what they store must keep its numbers but not its names.
  ignore_only:
    FIELD_SAME_JSON_NAME:
      - lockstep/v1/cluster.proto
      - lockstep/v1/parameter_server.proto
      - lockstep/v1/worker.proto
    FIELD_SAME_NAME:
      - lockstep/v1/cluster.proto
      - lockstep/v1/parameter_server.proto
      - lockstep/v1/worker.proto
    FIELD_WIRE_JSON_COMPATIBLE_TYPE:
      - lockstep/v1/cluster.proto
      - lockstep/v1/parameter_server.proto
      - lockstep/v1/worker.proto

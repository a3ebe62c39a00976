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

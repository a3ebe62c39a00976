{
  global: LockstepNewCudaBackend;
  local: *;
};

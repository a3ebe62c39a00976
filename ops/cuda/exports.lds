{
  global: LockstepNewCudaBackend; LockstepSurveyGpus;
  local: *;
};

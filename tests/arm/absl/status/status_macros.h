#pragma once

// Only for an Abseil that is too old to have these.

#define RETURN_IF_ERROR(expression) \
  if (absl::Status failure = (expression); !failure.ok()) return failure

#define LOCKSTEP_JOIN(a, b) a##b
#define LOCKSTEP_RESULT(line) LOCKSTEP_JOIN(result_, line)
#define ASSIGN_OR_RETURN(target, expression)                                      \
  auto LOCKSTEP_RESULT(__LINE__) = (expression);                                  \
  if (!LOCKSTEP_RESULT(__LINE__).ok()) return LOCKSTEP_RESULT(__LINE__).status(); \
  target = *std::move(LOCKSTEP_RESULT(__LINE__))

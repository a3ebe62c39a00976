#pragma once

namespace lockstep {

inline constexpr char kVersion[] = "0.12.1";

}  // namespace lockstep

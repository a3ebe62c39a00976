#pragma once

namespace lockstep {

inline constexpr char kVersion[] = "0.6.0";

}  // namespace lockstep

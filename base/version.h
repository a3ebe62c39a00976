#pragma once

namespace lockstep {

inline constexpr char kVersion[] = "0.7.0";

}  // namespace lockstep

#pragma once

namespace lockstep {

inline constexpr char kVersion[] = "0.8.0";

}  // namespace lockstep

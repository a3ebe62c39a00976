#pragma once

namespace lockstep {

inline constexpr char kVersion[] = "0.9.0";

}  // namespace lockstep

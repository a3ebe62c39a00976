#pragma once

namespace lockstep {

inline constexpr char kVersion[] = "0.5.0";

}  // namespace lockstep

#pragma once

namespace lockstep {

inline constexpr char kVersion[] = "0.2.0";

}  // namespace lockstep

#pragma once

namespace lockstep {

inline constexpr char kVersion[] = "0.4.0";

}  // namespace lockstep

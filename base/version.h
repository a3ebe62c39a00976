#pragma once

namespace lockstep {

inline constexpr char kVersion[] = "0.11.0";

}  // namespace lockstep

#pragma once

namespace lockstep {

inline constexpr char kVersion[] = "0.10.0";

}  // namespace lockstep

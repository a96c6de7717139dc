#pragma once

namespace strop {

/// The build and the Python package both read the version from this line.
inline constexpr char kVersion[] = "0.1.0";

}  // namespace strop

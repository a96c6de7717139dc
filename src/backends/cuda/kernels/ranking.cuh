// The order that TopK sorts in.
#pragma once

/// NaN is above every number.
template <typename T>
INLINE bool is_below(T a, T b) {
  return a < b || (a == a && b != b);
}

/// `a_is_first` settles a tie.
template <bool kLargest, typename T>
INLINE bool precedes(T a, T b, bool a_is_first) {
  if (is_below(a, b)) return !kLargest;
  return is_below(b, a) ? kLargest : a_is_first;
}

#pragma once

#include "support/problem.h"

namespace strop::testing {

inline Shape joined(Shape head, const Shape& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

/// A window, and an image that it fits.
struct Geometry {
  Geometry(Dice& dice, int64_t rank) : kernel(dice.shape(rank, rank == 3 ? 3 : 5)) {
    Ints strides, dilations, pads(2 * rank);
    for (int64_t axis = 0; axis < rank; ++axis) {
      strides.push_back(dice.one_of({1, 1, 2, 3}));
      dilations.push_back(dice.one_of({1, 1, 1, 2}));
      const int64_t reach = (kernel[axis] - 1) * dilations[axis] + 1;
      for (const int64_t side : {axis, rank + axis}) pads[side] = dice.one_in(3) ? 0 : dice.between(0, reach);
      image.push_back(std::max<int64_t>(reach - pads[axis] - pads[rank + axis], 1) - 1 +
                      dice.size(rank == 1   ? 60
                                : rank == 2 ? 14
                                            : 4));
    }
    attributes = {{"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }

  Shape kernel;
  Shape image;
  Attributes attributes;
};

}  // namespace strop::testing

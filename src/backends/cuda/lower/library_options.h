#pragma once

#include "backends/cuda/lower/products.h"

namespace strop::cuda {

// `own`, and after them the ways in which cuBLASLt and cuDNN could do the same. The tuner finds out whether they can.
std::vector<Option> with_libraries(std::vector<Option> own, Planner& p, const ProductProblem& problem,
                                   const Epilogue& epilogue);
std::vector<Option> with_libraries(std::vector<Option> own, Planner& p, const ConvolutionProblem& problem,
                                   const Epilogue& epilogue);

}  // namespace strop::cuda

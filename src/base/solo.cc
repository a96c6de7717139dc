#include "base/solo.h"

#include <utility>

namespace strop {
namespace {

thread_local SoloScope* innermost = nullptr;

}  // namespace

SoloScope::SoloScope(std::function<bool()> alone) : alone_(std::move(alone)), outer_(std::exchange(innermost, this)) {}

SoloScope::~SoloScope() { innermost = outer_; }

bool SoloScope::applies() { return innermost != nullptr && innermost->alone_(); }

}  // namespace strop

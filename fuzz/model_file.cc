// Reads any bytes as a model. What can be read must survive being written.

#include "harness.h"
#include "io/metadata.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace strop;
  const std::optional<Model> model = fuzz::try_parse(fuzz::begin_case(data, size));
  if (!model) return 0;
  set_memory_limit(4 * fuzz::kMemoryLimit);  // Room for the copy.
  const std::string written = serialize_model(*model);
  const Model copy = parse_model(written, nullptr);
  fuzz::require(serialize_model(copy) == written, "a second round trip changes nothing");
  metadata_of(copy);
  return 0;
}

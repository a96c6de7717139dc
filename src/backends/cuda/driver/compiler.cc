#include "backends/cuda/driver/compiler.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "backends/cuda/driver/api.h"
#include "backends/cuda/driver/libraries.h"

namespace strop::cuda {
namespace {

struct Header {
  const char* name;
  const char* text;
};

constexpr Header kHeaders[] = {
#include "cuda_headers.inc"
};

std::string remedy_for(int driver_version) {
  return driver_version >= 13000 ? "pip install nvidia-cuda-nvrtc" : "pip install nvidia-cuda-nvrtc-cu12";
}

}  // namespace

struct Compiler::Api {
  explicit Api(int driver_version)
      : library(library_for_driver("NVRTC", "libnvrtc.so", "cuda_nvrtc", driver_version, remedy_for(driver_version))) {
    const std::string remedy = remedy_for(driver_version);
    library.bind(get_version, "nvrtcVersion", remedy);
    library.bind(count_architectures, "nvrtcGetNumSupportedArchs", remedy);
    library.bind(get_architectures, "nvrtcGetSupportedArchs", remedy);
    library.bind(create, "nvrtcCreateProgram", remedy);
    library.bind(destroy, "nvrtcDestroyProgram", remedy);
    library.bind(compile, "nvrtcCompileProgram", remedy);
    for (const auto& [product, name] : {std::pair(&log, "ProgramLog"), {&ptx, "PTX"}, {&machine_code, "CUBIN"}}) {
      library.bind(product->get_size, fmt::format("nvrtcGet{}Size", name).c_str(), remedy);
      library.bind(product->get, fmt::format("nvrtcGet{}", name).c_str(), remedy);
    }
    get_version(&major, &minor);
    // NVRTC loads this by name, and does not look in its own folder.
    library.load_neighbour(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
  }

  struct Product {
    std::string of(void* program) const {
      size_t size = 0;
      get_size(program, &size);
      std::string bytes(size, '\0');
      get(program, bytes.data());
      return bytes;
    }

    int (*get_size)(void*, size_t*);
    int (*get)(void*, char*);
  };

  Library library;
  int major = 0;
  int minor = 0;
  int (*get_version)(int*, int*);
  int (*count_architectures)(int*);
  int (*get_architectures)(int*);
  int (*create)(void**, const char*, const char*, int, const char* const*, const char* const*);
  int (*destroy)(void**);
  int (*compile)(void*, int, const char* const*);
  Product log, ptx, machine_code;
};

Compiler::Compiler(int capability, int driver_version) : api_(std::make_shared<Api>(driver_version)) {
  int count = 0;
  api_->count_architectures(&count);
  std::vector<int> known(count);
  api_->get_architectures(known.data());
  std::erase_if(known, [&](int each) { return each > capability; });
  if (known.empty()) throw Unavailable(fmt::format("NVRTC {} no longer knows this GPU", version()), remedy_for(12000));

  const int nearest = std::ranges::max(known);
  const char* forced = std::getenv("CUDA_FORCE_PTX_JIT");
  makes_ptx_ = nearest != capability || (forced != nullptr && std::strcmp(forced, "1") == 0);
  architecture_ = fmt::format("--gpu-architecture={}_{}", makes_ptx_ ? "compute" : "sm", nearest);
  uint64_t headers = 0;
  for (const Header& header : kHeaders) headers = XXH3_64bits_withSeed(header.text, std::strlen(header.text), headers);
  identity_ = fmt::format("{} {} {:x}", version(), architecture_, headers);
}

std::string Compiler::version() const { return fmt::format("{}.{}", api_->major, api_->minor); }
std::string Compiler::path() const { return api_->library.path(); }

std::string Compiler::compile(const std::string& source) const {
  std::vector<const char*> texts;
  std::vector<const char*> names;
  for (const Header& header : kHeaders) {
    texts.push_back(header.text);
    names.push_back(header.name);
  }
  void* program = nullptr;
  if (api_->create(&program, source.c_str(), "kernel.cu", static_cast<int>(texts.size()), texts.data(), names.data()) !=
      0)
    fail("NVRTC cannot start a compilation");
  const std::unique_ptr<void*, int (*)(void**)> guard(&program, api_->destroy);
  std::vector options = {architecture_.c_str(), "--std=c++17", "--disable-warnings"};
  // It would start the driver, to keep a second copy of each kernel.
  if (std::pair(api_->major, api_->minor) >= std::pair(12, 9)) options.push_back("--no-cache");
  if (api_->compile(program, static_cast<int>(options.size()), options.data()) != 0)
    fail("NVRTC cannot compile a kernel: {}", api_->log.of(program).c_str());
  return (makes_ptx_ ? api_->ptx : api_->machine_code).of(program);
}

}  // namespace strop::cuda

// Makes this process see a processor that ends at AVX2, since ONNX Runtime has no setting for that. The kernel turns
// each CPUID of this thread, and of the threads that it starts, into a SIGSEGV, and the handler edits the answer.

#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

namespace {

constexpr char kCpuid[] = "\x0f\xa2";

long allow_cpuid(bool allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed ? 1L : 0L); }

void answer_cpuid(int /*signal*/, siginfo_t* info, void* context) {
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the register holds an address.
  if (info->si_code != SI_KERNEL || std::memcmp(reinterpret_cast<const void*>(registers[REG_RIP]), kCpuid, 2) != 0) {
    std::signal(SIGSEGV, SIG_DFL);  // A real fault, which happens again on return.
    return;
  }
  const auto leaf = static_cast<unsigned>(registers[REG_RAX]);
  const auto subleaf = static_cast<unsigned>(registers[REG_RCX]);
  unsigned a = 0, b = 0, c = 0, d = 0;
  allow_cpuid(true);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(false);
  if (leaf == 7 && subleaf == 0) {
    b &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
    c &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG | bit_AVX512VPOPCNTDQ | bit_GFNI);
    d &= ~(1U << 8 | 0xFU << 22);  // VP2INTERSECT; then FP16 and three of AMX. Compilers name these differently.
  } else if (leaf == 7 && subleaf == 1) {
    a = b = c = d = 0;  // AVX-VNNI, bf16, AVX10 and others, all later than AVX2.
  }
  registers[REG_RAX] = a;
  registers[REG_RBX] = b;
  registers[REG_RCX] = c;
  registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

}  // namespace

/// Returns false if the processor or the kernel cannot trap CPUID.
extern "C" bool hide_avx512() {
  struct sigaction action = {};
  action.sa_sigaction = answer_cpuid;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGSEGV, &action, nullptr) == 0 && allow_cpuid(false) == 0;
}

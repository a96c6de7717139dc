// What a wheel puts on the PATH. It starts the program that lies in the Python package, beside its libraries, where a
// script would first have to start an interpreter.

#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr int kBadInput = 2;

/// Where installers put packages, from the folder of scripts: most systems, Fedora, Debian's own Python, `--target`.
constexpr const char* kPackageFolders[] = {"../lib/" STROP_INTERPRETER "/site-packages",
                                           "../lib64/" STROP_INTERPRETER "/site-packages",
                                           "../lib/" STROP_INTERPRETER "/dist-packages", ".."};

}  // namespace

int main(int, char** argv) {
  char folder[PATH_MAX] = {};
  if (readlink("/proc/self/exe", folder, sizeof folder - 1) > 0) *std::strrchr(folder, '/') = 0;

  char path[2 * PATH_MAX];
  // The other engines are in this environment's interpreter.
  std::snprintf(path, sizeof path, "%s/" STROP_INTERPRETER, folder);
  if (access(path, X_OK) == 0) setenv("STROP_PYTHON", path, 0);

  for (const char* packages : kPackageFolders) {
    std::snprintf(path, sizeof path, "%s/%s/strop/bin/strop", folder, packages);
    execv(path, argv);
    if (errno != ENOENT && errno != ENOTDIR) break;
  }
  std::fprintf(stderr, "strop: error: cannot start the program in the strop package (%s): try 'python -m strop'\n",
               std::strerror(errno));
  return kBadInput;
}

#pragma once

/// The whole program. It is in the shared library, so that an installation holds the engine once for both.
extern "C" __attribute__((visibility("default"))) int strop_program_main(int argc, char** argv);

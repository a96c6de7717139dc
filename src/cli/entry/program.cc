#include "cli/entry/entry.h"

int main(int argc, char** argv) { return strop_program_main(argc, argv); }

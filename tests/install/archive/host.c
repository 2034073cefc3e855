// Loads the libraries that it is given, in turn, and uses whatever it has after each. It must end
// up with both of the functions below, from them or from its own link.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>

static bool Use(const char* name) {
  bool (*function)(void) = (bool (*)(void))dlsym(RTLD_DEFAULT, name);
  return function != NULL && function();
}

int main(int argc, char** argv) {
  for (int index = 1; index < argc; ++index) {
    if (dlopen(argv[index], RTLD_NOW | RTLD_GLOBAL) == NULL) {
      fprintf(stderr, "%s\n", dlerror());
      return 1;
    }
    if (!Use("UseProtobuf") && !Use("UseSpillway")) return 1;
  }
  return Use("UseProtobuf") && Use("UseSpillway") && Use("UseProtobuf") ? 0 : 1;
}

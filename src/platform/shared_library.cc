#include "platform/shared_library.h"

#include <dlfcn.h>

namespace ebb {

void* open_shared_library(const char* name, std::string& error) {
  void* library = dlopen(name, RTLD_NOW | RTLD_GLOBAL);
  if (!library) error = dlerror();
  return library;
}

void* open_plugin(const char* name, std::string& error) {
  // Python loads its modules with private symbols. A program's are visible already, and for it this fails.
  static const char kInThisFile = 0;
  if (Dl_info self; dladdr(&kInThisFile, &self)) dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (!library) error = dlerror();
  return library;
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

}  // namespace ebb

#pragma once

#include <string>

namespace ebb {

/// Loads a shared library for the life of the process, and makes its symbols visible to those loaded later.
/// On failure it returns null, and puts the reason in `error`.
void* open_shared_library(const char* name, std::string& error);
/// The same for a library that calls back into Ebb. It sees what the file that holds this code exports, and
/// its own symbols stay private.
void* open_plugin(const char* name, std::string& error);
/// Null if the library has no such symbol.
void* find_symbol(void* library, const char* name);

}  // namespace ebb

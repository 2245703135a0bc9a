// The library behind --iree-load-plugin.
//
// The IREE wheel exports no C++ API, so a library cannot register passes with
// it. But IREE calls the entry point below before it parses any flag, and there
// we replace the process with the `graft` of the environment that holds this
// library. Arguments and standard streams carry over.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int process_argc;
static char **process_argv;

// glibc passes the process's arguments to a library's constructors.
__attribute__((constructor)) static void remember_arguments(int argc, char **argv) {
  process_argc = argc;
  process_argv = argv;
}

static _Noreturn void fail(const char *what, const char *detail) {
  fprintf(stderr, "iree-graft: error: %s: %s\n", what, detail);
  _exit(1);
}

// Writes the path of the nearest bin/<script> above this library to `path`.
static void find_script(const char *script, char path[PATH_MAX]) {
  Dl_info self;
  char folder[PATH_MAX];
  if (!dladdr(&process_argc, &self) || !realpath(self.dli_fname, folder))
    fail("cannot locate the plugin library", strerror(errno));
  for (char *slash; (slash = strrchr(folder, '/'));) {
    *slash = '\0';
    if (snprintf(path, PATH_MAX, "%s/bin/%s", folder, script) < PATH_MAX && access(path, X_OK) == 0)
      return;
  }
  fail("the plugin must stay in its Python environment; pass the path that "
       "`graft plugin-path` prints instead of",
       self.dli_fname);
}

static _Noreturn void hand_over(const char *script, char *subcommand) {
  char path[PATH_MAX];
  find_script(script, path);
  char **argv = calloc((size_t)process_argc + 2, sizeof *argv);
  if (!argv) fail(path, strerror(errno));
  char **next = argv;
  *next++ = path;
  if (subcommand) *next++ = subcommand;
  memcpy(next, process_argv + 1, (size_t)(process_argc - 1) * sizeof *argv);
  execv(path, argv);
  fail(path, strerror(errno));
}

static _Bool register_nothing(void *registrar) {
  (void)registrar;
  return 1;
}

// IREE 3.14's IreeCompilerPluginInfo. The wheel ships no header for it.
struct plugin_info {
  unsigned long long header_hash;
  const char *id;
  const char *version;
  _Bool (*register_plugin)(void *registrar);
};

const struct plugin_info *iree_get_compiler_plugin_info(void) {
  char host[PATH_MAX] = "";
  if (readlink("/proc/self/exe", host, sizeof host - 1) < 0) fail("/proc/self/exe", strerror(errno));
  if (strcmp(basename(host), "iree-compile") == 0) hand_over("graft", "compile");
  if (strcmp(basename(host), "iree-opt") == 0) hand_over("graft-opt", NULL);

  // IREE_LOAD_PLUGINS reaches every host of the compiler, `graft` itself too.
  // Those keep running, with a plugin that adds nothing.
  static const struct plugin_info inert = {0x7d741bbcef443127, "graft", "0", register_nothing};
  return &inert;
}

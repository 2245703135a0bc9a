// A run-time plugin with mlp.c's function, written against IREE's binary interface so that it needs no headers.
#include <string.h>

#include "mlp.c"

struct arguments {
  const float* x;
  size_t x_offset;
  const float* w;
  size_t w_offset;
  float* y;
  size_t y_offset;
  int32_t m, n, k;
  bool with_relu;
};

static int call(const struct arguments* a, void* context, void* reserved) {
  mlp_external(a->x, a->x_offset, a->w, a->w_offset, a->y, a->y_offset, a->m, a->n, a->k, a->with_relu);
  return 0;
}

struct request {
  size_t count;
  const char* const* names;
  void** functions;
  void** contexts;
};

static void* resolve(void* self, const struct request* request, uint32_t* resolution) {
  *resolution = 0;
  for (size_t i = 0; i < request->count; i++)
    if (strcmp(request->names[i], "mlp_external") == 0) request->functions[i] = call;
  return NULL;
}

static void* load(const void* environment, size_t count, const void* parameters, void** self) { return *self = NULL; }
static void unload(void* self) {}

const void* iree_hal_executable_plugin_query(uint32_t version, void* reserved) {
  static const struct {
    uint32_t version;
    const char *name, *description;
    uint64_t rest[10];
  } header = {1, "mlp", "a test's plugin"};
  static const void* const plugin[] = {&header, load, unload, resolve};
  return plugin;
}
